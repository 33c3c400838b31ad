"""Everything that one batch gives: statistics, histograms, text and records."""

import dataclasses
import functools
import math
import time
from typing import Any

import numpy as np

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.backends import Backends
from torchrl_obs.logger.batch.groups import group_statistics, whole_groups
from torchrl_obs.logger.batch.records import rollout_records
from torchrl_obs.logger.batch.rollouts import Reading, Rollouts
from torchrl_obs.logger.batch.samples import pick_samples, rollout_text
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
    _groups_seen: int = 0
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
                groups = []
                with self.guard(lost, "Check the batch's group ids and prompts.", site="groups"):
                    groups = self._whole_groups(rollouts, fresh)
                    metrics |= group_statistics(rollouts, groups, self.success_threshold)
                if fresh:
                    self._check_flat_turns(rollouts)
                    self._record(rollouts, groups, step)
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

    def _whole_groups(self, rollouts: Rollouts, fresh: bool) -> list[list[int]]:
        groups = whole_groups(rollouts, self.group_size, sampled=not fresh)
        if fresh and not groups and (self.group_size or self.success_threshold is not None):
            self.guard.warn(
                "no groups",
                "rollout/zero_variance_group_frac and the other group statistics are left out. "
                "The rollouts hold no whole group. Check group_size, and give each rollout a "
                f"{rollouts.keys.group_id} or a prompt.",
            )
        return groups

    def _check_flat_turns(self, rollouts: Rollouts) -> None:
        batch = rollouts.batch
        if batch.turns_per_sequence is None and {0, 1} <= set(
            batch.labels(rollouts.keys.done) or ()
        ):
            self.guard.warn(
                "flat turns",
                "rollout/* counts each row of a flat batch as a rollout, but some are not done. "
                "If the rows are turns in order, pass [batch] or batch.unsqueeze(0).",
            )

    def _record(self, rollouts: Rollouts, groups: list[list[int]], step: int) -> None:
        if not self.backends.recorders:
            return
        with self.guard("the rollouts to the recording", "Check the batch's ids and prompts."):
            ids = {i: f"{step}.{self._groups_seen + n}" for n, g in enumerate(groups) for i in g}
            self._groups_seen += len(groups)
            records = rollout_records(rollouts, ids, self.max_new_tokens)
            keys = rollouts.keys.history, rollouts.keys.response_text, rollouts.keys.prompt_text
            has_text = any(key in rollouts.batch for key in keys)
            text = functools.partial(rollout_text, rollouts) if has_text else None
            for recorder in self.backends.recorders:
                recorder.log_samples(step, records, load_text=text)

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
