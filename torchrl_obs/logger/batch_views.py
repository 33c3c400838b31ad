"""What backends show of a batch beside its metrics: histograms and a few rollouts."""

import math
import time

import numpy as np

from torchrl_obs.guard import Guard
from torchrl_obs.logger.backends import Backends
from torchrl_obs.logger.batch.samples import pick_samples
from torchrl_obs.logger.batch.statistics import finite
from torchrl_obs.logger.batch.table import RolloutTable

# Text is sent again once either has passed. W&B makes an artifact of every table.
TEXT_INTERVAL_STEPS = 10
TEXT_INTERVAL_S = 30.0


class BatchViews:
    """Shows fresh rollouts under ``rollout/`` and training batches under ``batch/``."""

    def __init__(self, backends: Backends, guard: Guard, shown_rollouts: int) -> None:
        self._backends, self._guard, self._shown_rollouts = backends, guard, shown_rollouts
        self._saw_fresh = False
        self._text_step = self._text_time = -math.inf

    def send(self, table: RolloutTable, step: int, *, fresh: bool) -> None:
        prefix = "rollout" if fresh else "batch"
        for quantity in ("reward", "advantage"):
            if quantity in table.values:
                # Values that differ only in float64's last bits cannot be cut into bins.
                with np.errstate(over="ignore"):
                    rounded = table.values[quantity].astype(np.float32)
                if (values := finite(rounded.astype(np.float64))).size:
                    self._backends.histogram(f"{prefix}/{quantity}_histogram", values, step)
        if self._text_is_due(step, fresh):
            with self._guard(f"{prefix}/samples", "Check the batch's text and history."):
                if samples := pick_samples(table, self._shown_rollouts):
                    self._backends.samples(f"{prefix}/samples", samples, step)

    def _text_is_due(self, step: int, fresh: bool) -> bool:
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
        return due
