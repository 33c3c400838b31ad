"""GRPO: push each response up or down by how it compares with the others to its prompt.

    python grpo.py
    python grpo.py mode=async
    python grpo.py model.name=HuggingFaceTB/SmolLM2-135M-Instruct

The loop is in ``../post_training/loop.py``.
"""

import math
import sys
from pathlib import Path

import hydra
from omegaconf import DictConfig
from tensordict import TensorDictBase
from torchrl.modules.llm import TransformersWrapper
from torchrl.objectives.llm import GRPOLoss, MCAdvantage

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from post_training.algorithm import Algorithm
from post_training.config import round_size
from post_training.launch import launch


class GRPO(Algorithm):
    @property
    def clip_epsilon(self) -> float:
        return float(self.cfg.grpo.clip_epsilon)

    @property
    def total_steps(self) -> int:
        train = self.cfg.train
        batches = math.ceil(round_size(self.cfg) / train.batch_size)
        return int(train.rounds * train.epochs * batches * train.gradient_accumulation_steps)

    def make_loss(self, scorer: TransformersWrapper) -> GRPOLoss:
        return GRPOLoss(
            scorer,
            clip_epsilon=self.clip_epsilon,
            entropy_bonus=self.cfg.grpo.entropy_coeff > 0,
            entropy_coeff=self.cfg.grpo.entropy_coeff,
            kl_to_ref_coeff=self.cfg.train.kl_coeff,
            aggregation="prompt_mean",
            masking_strategy="rlhf",
        )

    def annotate(self, rollouts: TensorDictBase) -> TensorDictBase:
        return MCAdvantage(self.cfg.rollout.group_size, prompt_key="group_id").inv(rollouts)

    def select(self, rollouts: TensorDictBase) -> list[TensorDictBase]:
        # One missing reward makes its whole group's advantages NaN.
        return [row for row in rollouts.unbind(0) if row["advantage"].isfinite()]


@hydra.main(config_path=".", config_name="grpo", version_base="1.3")
def main(cfg: DictConfig) -> None:
    launch(GRPO, cfg)


if __name__ == "__main__":
    main()
