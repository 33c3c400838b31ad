"""Expert Iteration: sample several responses to each prompt, and fine-tune on the best.

    python expert_iteration.py
    python expert_iteration.py mode=async
    python expert_iteration.py model.name=HuggingFaceTB/SmolLM2-135M-Instruct

The loop is in ``../post_training/loop.py``.
"""

import sys
from pathlib import Path

import hydra
from omegaconf import DictConfig
from tensordict import TensorDictBase
from torchrl.data.llm import TopKRewardSelector
from torchrl.modules.llm import TransformersWrapper
from torchrl.objectives.llm import SFTLoss

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from post_training.algorithm import Algorithm
from post_training.launch import launch


class ExpertIteration(Algorithm):
    def make_loss(self, scorer: TransformersWrapper) -> SFTLoss:
        loss = SFTLoss(scorer, kl_to_ref_coeff=self.cfg.train.kl_coeff or None)
        # Train on the sampled tokens: a history would be tokenized again, and a response
        # that was cut off would gain an end that the model never wrote.
        loss.set_keys(history=("tokens", "full"))
        return loss

    def select(self, rollouts: TensorDictBase) -> list[TensorDictBase]:
        """The best of each group, among the responses above the group's median reward."""
        group_size = self.cfg.rollout.group_size
        top_k = min(self.cfg.expert_iteration.top_k, group_size)
        selected: list[TensorDictBase] = []
        for group in rollouts.split(group_size):
            # A selector never forgets a prompt's rollouts, so each group gets its own.
            best = TopKRewardSelector(group_size, top_k, verbose=False).inv(group)
            if best is not None:
                selected += best.unbind(0)
        return selected


@hydra.main(config_path=".", config_name="expert_iteration", version_base="1.3")
def main(cfg: DictConfig) -> None:
    launch(ExpertIteration, cfg)


if __name__ == "__main__":
    main()
