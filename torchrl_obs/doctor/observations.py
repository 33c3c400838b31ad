"""What a signature may look at."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from torchrl_obs.doctor.components import Purpose, purpose
from torchrl_obs.doctor.progress import Progress, Reward
from torchrl_obs.doctor.rollouts import read_excerpt
from torchrl_obs.doctor.spells import MIN_POINTS
from torchrl_obs.doctor.statistics import Curve
from torchrl_obs.recording.metric_frames import Series

if TYPE_CHECKING:
    from torchrl_obs.run.run import Run

_MIN_EVALUATIONS = 4


class MissingDataError(Exception):
    """Raised by a signature that cannot judge, which is then listed as not checked.

    Without a message, the reason is what the signature says that it needs.
    """


class Observations:
    """The signals of a run up to some step.

    Attributes:
        series: Each signal as it was logged, NaN included.
    """

    def __init__(self, series: Mapping[str, Series], run: "Run | None" = None) -> None:
        self.series, self._run = series, run
        self._curves: dict[str, Curve] = {}

    @property
    def is_live(self) -> bool:
        """During training and in a replay there are only signals, and no :attr:`run`."""
        return self._run is None

    @property
    def run(self) -> "Run":
        """For rollouts, phases, and metrics that are no signal."""
        if self._run is None:
            raise MissingDataError
        return self._run

    def get(self, *signals: str, min_points: int = MIN_POINTS) -> Curve | None:
        """The first of these signals that has enough finite values."""
        for signal in signals:
            if signal in self.series:
                if signal not in self._curves:
                    self._curves[signal] = Curve(*self.series[signal], name=signal)
                if len(self._curves[signal]) >= min_points:
                    return self._curves[signal]
        return None

    def need(self, *signals: str, min_points: int = MIN_POINTS) -> Curve:
        """Like :meth:`get`, but without one the signature is not checked."""
        if (curve := self.get(*signals, min_points=min_points)) is not None:
            return curve
        if (short := self.get(*signals, min_points=0)) is not None:
            raise MissingDataError(
                f"It takes {min_points} values of {short.name}, and the run has {len(short)}. "
                "Log it more often, or train for longer."
            )
        raise MissingDataError

    def components(self, paid_for: Purpose) -> list[Curve]:
        """The parts of the reward whose names suggest this purpose."""
        return [c for name in self.series if purpose(name) == paid_for and (c := self.get(name))]

    def need_one_axis(self) -> None:
        """Call this before comparing one signal's steps with another's."""
        if not self._shares_an_axis:
            raise MissingDataError(
                "It compares signals, and this log counts them in different steps. "
                "Log them against one step, or with their times."
            )

    @cached_property
    def reward(self) -> Reward | None:
        curve = self.get("reward_mean")
        return Reward(curve, self.get("reward_std", "group_reward_std")) if curve else None

    @cached_property
    def held_out(self) -> Reward | None:
        curve = self.get("eval_reward", min_points=_MIN_EVALUATIONS)
        return Reward(curve) if curve else None

    @cached_property
    def progress(self) -> Progress:
        self.need_one_axis()
        spread, best = self.get("reward_std"), self.get("reward_max")
        return Progress(self.reward, self.held_out, spread, self.components("task"), best)

    @cached_property
    def equal_groups(self) -> Curve | None:
        """The share of groups with all-equal rewards. From a spread, it is a lower bound."""
        if shares := self.get("zero_variance_group_frac"):
            return shares.with_values(np.clip(shares.values, 0, 1))
        spread = self.get("group_reward_std", "reward_std", "advantage_std", "advantage_max")
        return spread and spread.with_values(spread.values <= 1e-6 * spread.values.max())

    @cached_property
    def excerpt(self) -> pa.Table:
        """Some rollouts from each of a bounded number of steps, spread over the run."""
        return read_excerpt(self.run)

    def equal_share(self, since: int) -> float | None:
        """The mean of :attr:`equal_groups` from a step on."""
        return float(self.equal_groups.since(since).mean()) if self.equal_groups else None

    @cached_property
    def _shares_an_axis(self) -> bool:
        return self._run is None or self._run.shares_an_axis
