"""The training loop of both recipes, in both modes.

The trainer's logger calls (``obs.``) are here, and those of generation are in ``sampler.py``.
"""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torchrl.data import ReplayBuffer

from post_training.algorithm import Algorithm
from post_training.checkpoints import TrainingState, delete_old_checkpoints
from post_training.console import RewardBar
from post_training.errors import RunError
from post_training.halting import DoctorOptions
from post_training.interruption import Interruption
from post_training.learner import Learner, split_batch
from post_training.run_dir import options_to_record
from post_training.source import RoundSource
from post_training.standstill import Standstill
from post_training.tasks import Task
from torchrl_obs import PostTrainingLogger
from torchrl_obs.doctor.findings import Finding


@dataclass(frozen=True)
class Loop:
    cfg: DictConfig
    algorithm: Algorithm
    task: Task
    learner: Learner
    state: TrainingState
    doctor: DoctorOptions

    def run(
        self,
        source_class: type[RoundSource],
        backends: list[Any],
        bar: RewardBar,
        stop: Interruption,
    ) -> Finding | None:
        """Train to the last round, or to a halt. Returns the finding that halted the run."""
        cfg, progress = self.cfg, self.state.progress
        with PostTrainingLogger(
            backends,
            time.time(),
            run_dir=cfg.run_dir,
            start_step=progress.steps,
            total_steps=self.algorithm.total_steps,
            config=options_to_record(cfg),
            max_new_tokens=cfg.rollout.max_new_tokens,
            group_size=cfg.rollout.group_size,
            success_threshold=cfg.task.success_threshold,
            halt=self.doctor.halt,
            doctor_config=self.doctor.config,
            profile_steps=cfg.profile.steps,
            profile_options={
                "profile_memory": cfg.profile.memory,
                "with_stack": cfg.profile.stacks,
            },
        ) as obs:
            obs.set_keys(history="messages")
            source = source_class(self.algorithm, self.task, self.state, obs)
            try:
                with ExitStack() as cleanup:
                    source.start(cleanup)
                    with stop.deferred():
                        self.train(source, obs, bar, stop)
                if stop.signal and progress.rounds < cfg.train.rounds and not obs.should_halt:
                    raise KeyboardInterrupt
            except KeyboardInterrupt:
                obs.close("cancelled", stop.reason)
                raise
            return obs.halted_by

    def train(
        self, source: RoundSource, obs: PostTrainingLogger, bar: RewardBar, stop: Interruption
    ) -> None:
        """Take rounds until the last one, a halt or a signal, and save the state that is left."""
        cfg, progress, standstill = self.cfg, self.state.progress, Standstill(self.doctor)
        saved_round = progress.rounds
        while progress.rounds < cfg.train.rounds and not (obs.should_halt or stop.signal):
            if progress.rounds > saved_round and progress.rounds % cfg.checkpoint.every == 0:
                self.checkpoint(obs)
                saved_round = progress.rounds
                if stop.signal:
                    break
            try:
                selected, reward_mean = source.next_round()
            except RunError:
                if stop.signal:  # It may have ended a collector, or a grader's process.
                    break
                raise
            if selected is not None:
                self.learn(selected, source.buffer, obs)
            obs.halt(standstill.see_round(selected is None, progress.steps, reward_mean))
            progress.rounds += 1
            progress.groups += cfg.rollout.prompts_per_round
            bar.finish_round(reward_mean)
        if progress.rounds > saved_round:
            self.checkpoint(obs)

    def learn(
        self, rollouts: TensorDictBase, watched: ReplayBuffer, obs: PostTrainingLogger
    ) -> None:
        """Take a round's optimizer steps. ``buffer/*`` describes ``watched``."""
        train, buffer, progress = self.cfg.train, self.state.buffer, self.state.progress
        with obs.phase("write_buffer"):
            buffer.extend(rollouts)
        batches = train.epochs * math.ceil(len(buffer) / train.batch_size)
        for number in range(1, batches + 1):
            with obs.phase("read_buffer"):
                batch = buffer.sample(min(train.batch_size, len(buffer)))
            progress.rollouts_read += len(batch)
            self.update(batch, obs)
            with obs.phase("log"):
                obs.log_collection_step(
                    batch,
                    replay_buffer=watched,
                    policy_version=progress.policy_version,
                    data_read_count=progress.rollouts_read,
                    rates=number == batches,  # Only a whole round holds its share of generation.
                )
            progress.policy_version += 1
        buffer.empty(empty_write_count=False)

    def update(self, batch: TensorDictBase, obs: PostTrainingLogger) -> None:
        """One optimizer step."""
        progress, accumulation = self.state.progress, self.cfg.train.gradient_accumulation_steps
        with obs.phase("read_buffer"):
            on_policy = bool((batch["next", "policy_version"] == progress.policy_version).all())
            micro_batches = split_batch(batch, accumulation)
        for micro_batch in micro_batches:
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
            with obs.phase("log"):
                obs.log_policy(
                    **per_token,
                    # With the weights that sampled, the loss should score just as the sampler did.
                    old_log_probs=per_token["log_probs"] if on_policy else None,
                    clip_epsilon=self.algorithm.clip_epsilon,
                )

    def checkpoint(self, obs: PostTrainingLogger) -> None:
        # A resume does not log earlier steps again, so they must be on disk first.
        obs.flush()
        with obs.phase("checkpoint"):
            folder = self.state.save(self.cfg, obs.halted_by)
            if not obs.should_halt:  # An old checkpoint may be the last good one.
                delete_old_checkpoints(self.cfg)
        obs.log_event("checkpoint", message=str(folder))
