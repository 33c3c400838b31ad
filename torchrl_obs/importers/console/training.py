"""What one call of TRL's ``train()`` printed that tells of its steps."""

import math
from array import array
from collections.abc import Mapping

import numpy as np

from torchrl_obs.importers.console.scanner import Bar, TrlRow


class Training:
    """A column for each kind of evidence. NaN stands for unknown.

    Attributes:
        named: For each row, the step that it names.
        shown: For each row, the step of a bar that follows it before the next row.
        redrawn: The step of each bar that was wiped for a line. Bars go to stderr at once, while
            rows on a buffered stdout arrive late and in bursts.
        total: The end of the training's bar, which tells that bar from others.
        has_other_bars: Some were wiped too, which makes it hard to tell whose a wipe was.
        seems_over: An ending was printed after the last training row.
        may_resume_at: The last training row that follows an ending, as that of a resume does.
        length: The fewest and the most steps that fit the closing summary.
    """

    def __init__(self) -> None:
        self.roles: list[str] = []
        self.epochs, self.named = array("d"), array("d")
        self.shown, self.redrawn = array("d"), array("d")
        self.total: int | None = None
        self.has_other_bars = self.seems_over = False
        self.may_resume_at = 0
        self.length: tuple[float, float] | None = None
        self._trained = (-math.inf, -math.inf)
        self._bar_step = 0
        self._has_summary = False

    def has_role(self, role: str) -> np.ndarray:
        return np.array([own == role for own in self.roles], bool)

    def is_over_at(self, row: TrlRow) -> bool:
        epoch, step = _position(row.metrics)
        went_back = epoch < self._trained[0] or step <= self._trained[1]
        return row.role == "train" and (self._has_summary or went_back)

    def starts_over_at(self, bar: Bar) -> bool:
        if bar.total == self.total:
            return bar.step < self._bar_step
        return self.seems_over and self.total is not None and (bar.redrawn or not bar.step)

    def add_row(self, row: TrlRow) -> None:
        epoch, step = _position(row.metrics)
        self.roles.append(row.role)
        self.epochs.append(epoch)
        self.named.append(step)
        self.shown.append(math.nan)
        if row.role == "train" and row.metrics:
            if self.seems_over:
                self.may_resume_at = len(self.roles) - 1
            self._trained, self.seems_over = (epoch, step), False
        elif row.role == "summary":
            self._has_summary = self.seems_over = True
            self.length = _length(row.metrics)

    def add_bar(self, bar: Bar) -> None:
        if bar.total != self.total:
            follows_training = self.roles[-1:] == ["train"] and math.isnan(self.shown[-1])
            self.has_other_bars |= bar.redrawn and self.total is not None
            if self.total is None:
                is_ours = bar.redrawn or (follows_training and bar.step > 0)
            else:
                is_ours = bar.redrawn and follows_training
            if not is_ours:
                return
            self.total = bar.total
        self._bar_step = bar.step
        if bar.redrawn:
            self.redrawn.append(bar.step)
        if self.roles and math.isnan(self.shown[-1]):
            self.shown[-1] = bar.step


def _position(metrics: Mapping[str, float]) -> tuple[float, float]:
    epoch = round(metrics.get("epoch", math.nan), 15)
    step = metrics.get("step", metrics.get("global_step", math.nan))
    return epoch if 0 <= epoch < 1e9 else math.nan, step if step.is_integer() else math.nan


def _length(summary: Mapping[str, float]) -> tuple[float, float] | None:
    """The rate is rounded to three decimals, and both may be to four digits."""
    seconds, rate = (summary.get(f"train_{name}", 0) for name in ("runtime", "steps_per_second"))
    if not 0 < seconds * rate < 1e15:
        return None
    error = seconds * (0.0005 + 0.001 * rate) + 0.0001 * rate
    return seconds * rate - error, seconds * rate + error
