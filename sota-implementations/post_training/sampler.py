"""Making one round of rollouts: in the trainer's process in sync mode, and in an actor in async."""

import math
import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

from omegaconf import DictConfig
from tensordict import TensorDictBase, lazy_stack
from torchrl.collectors.llm import LLMCollector
from torchrl.envs import EnvBase

from post_training.algorithm import Algorithm
from post_training.collection import Generate, PromptLoader, grade, make_env, score
from post_training.config import round_size
from post_training.policy import Policy
from post_training.rewards import Reward
from post_training.tasks import Task


class Round(NamedTuple):
    selected: TensorDictBase | None
    """The rollouts to train on, if there are any."""
    reward_mean: float | None
    """Of all its rollouts."""


def collector_options(cfg: DictConfig) -> dict[str, Any]:
    """With these, a collector yields one round at a time."""
    return {
        "dialog_turns_per_batch": round_size(cfg),
        "track_policy_version": True,
        "flatten_data": True,
    }


@dataclass
class Sampler:
    algorithm: Algorithm
    task: Task
    policy: Policy
    first_group: int
    obs: Any
    """The logger, or a handle to it."""
    turn: int = 0
    turns: int = 1

    def make_env(self) -> EnvBase:
        cfg, texts = self.algorithm.cfg, self.policy.prompt_texts
        prompts = PromptLoader(
            texts, cfg.seed, self.first_group, cfg.rollout.prompts_per_round, self.turn, self.turns
        )
        return make_env(cfg, self.task, self.policy.tokenizer, prompts)

    def make_policy(self) -> Generate:
        return Generate(self.policy, self.task, self.algorithm.cfg.rollout.max_new_tokens)

    def start(self, collector: LLMCollector) -> None:
        collector.env.reset_dataloader()  # The constructor has used up a round of prompts.

    def collect(self, collector: LLMCollector, policy_version: int) -> TensorDictBase:
        """Generate, reward and score with the weights at hand, which have this version."""
        train = self.algorithm.cfg.train
        collector.policy_version_tracker.version = policy_version
        with self.obs.phase("generate"):
            fresh = collector.next()
        with self.obs.phase("log_probs"):
            micro_batch_size = math.ceil(train.batch_size / train.gradient_accumulation_steps)
            score(fresh, self.policy, micro_batch_size)
        with self.obs.phase("advantage"):
            return self.algorithm.annotate(fresh)

    def make_round(self, collector: LLMCollector, policy_version: int) -> Round:
        fresh = self.collect(collector, policy_version)
        # Logged before selection, after which the reward may always be high.
        with self.obs.phase("log"):
            metrics = self.obs.log_rollouts(fresh)
        if self.task.eval_reward is not None:
            with self.obs.phase("evaluate"):
                self.evaluate(fresh, self.task.eval_reward)
        with self.obs.phase("advantage"):
            kept = self.algorithm.select(fresh)
            selected = lazy_stack(kept) if kept else None
        return Round(selected, metrics.get("rollout/reward_mean"))

    def evaluate(self, rollouts: TensorDictBase, reward: Reward) -> None:
        totals = [total for total, _ in grade(rollouts, self.task, reward)]
        if graded := [total for total in totals if not math.isnan(total)]:
            self.obs.log_metrics({"eval/reward_mean": statistics.fmean(graded)})
