"""Everything that one batch gives: statistics, histograms and text."""

import dataclasses
import math
import time
from typing import Any

import numpy as np

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.backends import Backends
from torchrl_obs.logger.batch.groups import group_statistics, whole_groups
from torchrl_obs.logger.batch.rollouts import Reading, Rollouts
from torchrl_obs.logger.batch.samples import pick_samples
from torchrl_obs.logger.batch.statistics import QUANTITIES, finite, rollout_statistics
from torchrl_obs.logger.tensors import Metrics

# Text is sent again once either has passed. W&B makes an artifact of every table.
TEXT_INTERVAL_STEPS = 10
TEXT_INTERVAL_S = 30.0


@dataclasses.dataclass
class BatchReporter:
    """Reports fresh rollouts under ``rollout/`` and training batches under ``batch/``."""

    backends: Backends
    guard: Guard
    reading: Reading
    max_new_tokens: int | None
    group_size: int | None
    success_threshold: float | None
    shown_rollouts: int
    _saw_fresh: bool = False
    _text_step: float = -math.inf
    _text_time: float = -math.inf

    def report(
        self, data: Any, policy_version: float | None, step: int, *, fresh: bool
    ) -> tuple[Metrics, float | None]:
        """Send the batch's histograms and text. Return its metrics and its response tokens."""
        if data is None:
            return {}, None
        prefix = "rollout" if fresh else "batch"
        metrics: Metrics = {}
        tokens = None
        with self.guard(f"{prefix}/*", "Check the batch's layout, and its done key."):
            rollouts = Rollouts(data, QUANTITIES, self.reading, self.guard, prefix)
            metrics = rollout_statistics(rollouts, policy_version, self.max_new_tokens)
            if rollouts.lengths is not None:
                tokens = float(finite(rollouts.lengths).sum())
            if len(rollouts):
                self._check_keys(rollouts, prefix)
                lost = f"{prefix}/zero_variance_group_frac and the other group statistics"
                with self.guard(lost, "Check the batch's group ids and prompts.", site="groups"):
                    metrics |= self._group_metrics(rollouts, fresh)
                if self.backends:
                    self._send_histograms(rollouts, prefix, step)
                    self._send_text(rollouts, prefix, step, fresh)
        return {f"{prefix}/{name}": value for name, value in metrics.items()}, tokens

    def _check_keys(self, rollouts: Rollouts, prefix: str) -> None:
        """A batch may lack any key, but the reward and the keys that the user named are missed."""
        keys = self.reading.keys
        named = keys.overridden()
        if "reward" not in named and keys.reward not in rollouts.batch:
            self.guard.warn(
                "reward",
                f"{prefix}/reward_* is left out. The batch has no {keys.reward}. Name its reward "
                "with set_keys(reward=...).",
            )
        for name, key in named.items():
            # Advantages are often added later, by the buffer.
            if key not in rollouts.batch and (name, prefix) != ("advantage", "rollout"):
                with self.guard(f"the {prefix}/* metrics that need {name}", site=name):
                    raise MetricError(f"The batch has no {key}. Correct set_keys({name}=...).")

    def _group_metrics(self, rollouts: Rollouts, fresh: bool) -> Metrics:
        groups = whole_groups(rollouts, self.group_size, sampled=not fresh)
        if fresh and not groups and (self.group_size or self.success_threshold is not None):
            self.guard.warn(
                "no groups",
                "rollout/zero_variance_group_frac and the other group statistics are left out. "
                "The rollouts hold no whole group. Check group_size, and give each rollout a "
                f"{rollouts.keys.group_id} or a prompt.",
            )
        return group_statistics(rollouts, groups, self.success_threshold)

    def _send_histograms(self, rollouts: Rollouts, prefix: str, step: int) -> None:
        for quantity in ("reward", "advantage"):
            if quantity in rollouts.values:
                # Values that differ only in float64's last bits cannot be cut into bins.
                with np.errstate(over="ignore"):
                    rounded = rollouts.values[quantity].astype(np.float32)
                if (values := finite(rounded.astype(np.float64))).size:
                    self.backends.histogram(f"{prefix}/{quantity}_histogram", values, step)

    def _send_text(self, rollouts: Rollouts, prefix: str, step: int, fresh: bool) -> None:
        now = time.monotonic()
        due = (
            abs(step - self._text_step) >= TEXT_INTERVAL_STEPS
            or now - self._text_time >= TEXT_INTERVAL_S
        )
        # Training batches stand in only for a loop that logs no fresh rollouts.
        due = (due or not self._saw_fresh) if fresh else (due and not self._saw_fresh)
        self._saw_fresh |= fresh
        if due:
            self._text_step, self._text_time = step, now
            with self.guard(f"{prefix}/samples", "Check the batch's text and history."):
                if samples := pick_samples(rollouts, self.shown_rollouts):
                    self.backends.samples(f"{prefix}/samples", samples, step)
