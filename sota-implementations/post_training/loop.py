"""The training loop of both recipes. Every logger call (``obs.``) is in this file."""

import math
import time
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig
from tensordict import TensorDictBase, lazy_stack
from torchrl.collectors.llm import LLMCollector

from post_training.algorithm import Algorithm
from post_training.checkpoints import TrainingState
from post_training.collection import score
from post_training.console import RewardBar
from post_training.learner import Learner, split_batch
from torchrl_obs import PostTrainingLogger


@dataclass(frozen=True)
class Loop:
    cfg: DictConfig
    algorithm: Algorithm
    collector: LLMCollector
    learner: Learner
    state: TrainingState

    def run(self, backends: list[Any], bar: RewardBar) -> None:
        cfg, progress = self.cfg, self.state.progress
        with PostTrainingLogger(
            backends,
            time.time(),
            run_dir=cfg.run_dir,
            start_step=progress.steps,
            total_steps=self.algorithm.total_steps,
            config=cfg,
            max_new_tokens=cfg.rollout.max_new_tokens,
            group_size=cfg.rollout.group_size,
            success_threshold=cfg.task.success_threshold,
        ) as obs:
            obs.set_keys(history="messages")
            while progress.rounds < cfg.train.rounds:
                fresh = self.collect(obs)
                # Logged before selection, after which the reward may always be high.
                metrics = obs.log_rollouts(fresh)
                if selected := self.algorithm.select(fresh):
                    self.learn(lazy_stack(selected), obs)
                progress.rounds += 1
                bar.finish_round(metrics.get("rollout/reward_mean"))
                last_round = progress.rounds == cfg.train.rounds
                if last_round or progress.rounds % cfg.checkpoint.every == 0:
                    self.checkpoint(obs)

    def collect(self, obs: PostTrainingLogger) -> TensorDictBase:
        train = self.cfg.train
        with obs.phase("generate"):
            fresh = self.collector.next()
        with obs.phase("log_probs"):
            micro_batch_size = math.ceil(train.batch_size / train.gradient_accumulation_steps)
            score(fresh, self.state.policy, micro_batch_size)
        self.state.progress.groups += self.cfg.rollout.prompts_per_round
        return self.algorithm.annotate(fresh)

    def learn(self, rollouts: TensorDictBase, obs: PostTrainingLogger) -> None:
        train, buffer, progress = self.cfg.train, self.state.buffer, self.state.progress
        buffer.extend(rollouts)
        for _ in range(train.epochs * math.ceil(len(buffer) / train.batch_size)):
            batch = buffer.sample(min(train.batch_size, len(buffer)))
            progress.rollouts_read += len(batch)
            self.update(batch, obs)
            obs.log_collection_step(
                batch,
                replay_buffer=buffer,
                collector=self.collector,
                data_read_count=progress.rollouts_read,
            )
            # The collector shares the learner's weights, so there is nothing to copy.
            self.collector.increment_version()
            progress.policy_version += 1
        buffer.empty(empty_write_count=False)

    def update(self, batch: TensorDictBase, obs: PostTrainingLogger) -> None:
        """One optimizer step."""
        progress, accumulation = self.state.progress, self.cfg.train.gradient_accumulation_steps
        for micro_batch in split_batch(batch, accumulation):
            with obs.phase("train"):
                loss, per_token = self.learner.backward(micro_batch)
            progress.steps += 1
            grad_norm = None
            if progress.steps % accumulation == 0:
                with obs.phase("optimizer"):
                    grad_norm = self.learner.step()
            obs.log_training_step(
                loss, progress.steps, grad_norm=grad_norm, gradient_accumulation_steps=accumulation
            )
            obs.log_policy(**per_token, clip_epsilon=self.algorithm.clip_epsilon)

    def checkpoint(self, obs: PostTrainingLogger) -> None:
        # A resume does not log earlier steps again, so they must be on disk first.
        obs.flush()
        with obs.phase("checkpoint"):
            folder = self.state.save(self.cfg)
        obs.log_event("checkpoint", message=str(folder))
