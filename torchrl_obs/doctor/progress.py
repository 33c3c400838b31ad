"""What became of the reward. It decides whether an odd curve is learning or a failure."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torchrl_obs.doctor.spells import MIN_POINTS
from torchrl_obs.doctor.statistics import Curve, Level, median, quantile, without_outliers

_GAIN_SIGMAS = 3.0
_FALL_SIGMAS = 4.5
_HARMFUL_DEPTH = 0.35
_NEAR_THE_TOP = 0.8


class Fall(NamedTuple):
    """From the best level so far to a later one.

    Attributes:
        depth: The drop in units of :attr:`Reward.scale`.
        lost: The share of what had been gained that was lost. It is 1 or more if nothing had.
    """

    peak: Level
    low: Level
    onset_step: int
    depth: float
    lost: float

    @property
    def sigmas(self) -> float:
        return self.peak.sigmas_above(self.low)


class Reward:
    """One curve on which higher is better, in any unit.

    Args:
        spread: Its standard deviation over rollouts, where that was logged.
    """

    def __init__(self, curve: Curve, spread: Curve | None = None) -> None:
        self.curve, self._spread = without_outliers(curve), spread

    @cached_property
    def scale(self) -> float:
        """About the distance from a bad rollout's reward to a good one's."""
        values, noise = self.curve.values, self.curve.noise
        means = [level.mean for level in self.curve.stretches]
        size, span = max(map(abs, means)), float(np.ptp(values))
        # Batches so small that noise fills the span reach both ends of the scale. Others do not.
        if span > 4 * noise:
            span = max(max(means) - min(means), min(40 * noise, max(size, 3 * noise)))
        estimates = [span]
        if self._spread is not None:
            # The spread may be that within groups, and the noise adds that between prompts.
            spread = max(level.mean for level in self._spread.stretches)
            estimates.append(2 * math.hypot(spread, noise) if spread else math.inf)
        if values.min() >= 0:  # Zero is a floor only for a reward that is never negative.
            estimates.append(size)
        return max(min(estimates), noise, 0.01 * size)

    @cached_property
    def is_constant(self) -> bool:
        return bool(np.ptp(self.curve.values) <= 1e-6 * abs(self.curve.values[0]))

    @cached_property
    def height(self) -> float:
        """Where it stands now, from 0 at its worst batch to 1 at its best."""
        low, high = self.curve.values.min(), self.curve.values.max()
        return 0.0 if self.is_constant else float((self.now.mean - low) / (high - low))

    @cached_property
    def is_at_its_top(self) -> bool:
        # A reward that has always been 0, less a penalty now and then, has earned nothing.
        return self.height >= _NEAR_THE_TOP and (self.now.mean > 0 or self.gain() is not None)

    def is_far_below(self, top: float) -> bool:
        """Whether it has come less than half of the way there from its worst batch."""
        low = float(self.curve.values.min())
        return self.now.mean - low < 0.5 * (top - low)

    @property
    def now(self) -> Level:
        return self.curve.stretches[-1]

    def around(self, step: float) -> Level:
        middle = min(self.curve.index(step), len(self.curve) - 1)
        return self.curve.level(max(0, middle - 5), middle + 5)

    def gain(self, since: float = 0, by: float = 0) -> tuple[Level, Level] | None:
        """The levels around ``since`` and now, if it has risen between them beyond its noise.

        Args:
            by: The least gain that counts, as a share of :attr:`scale`.
        """
        points, start = len(self.curve), self.curve.index(since)
        least = max(0.2 * self.curve.noise, by and by * self.scale)
        for parts in (2, 4, 10, 40):  # A slow gain shows in halves, and a quick one in the opening.
            size = max(1, (points - start) // parts)
            if start + size < points:
                before = self.curve.level(max(0, start - min(size, 2)), start + size)
                after = self.curve.level(points - max(size, (points - start) // 4), points)
                is_material = after.mean - before.mean > least
                if is_material and after.sigmas_above(before) >= _GAIN_SIGMAS:
                    return before, after
        return None

    def stood_still(self, since: float) -> bool:
        """Whether the noise is low enough to show that it has gained next to nothing."""
        then = self.around(since)
        error = math.hypot(then.error, self.now.error)
        return self.now.mean - then.mean + _GAIN_SIGMAS * error < 0.07 * self.scale

    @cached_property
    def falls(self) -> list[Fall]:
        """One for each stretch that lies below an earlier one beyond the noise."""
        stretches, falls = self.curve.stretches, []
        opening = min(stretches[0].mean, self.curve.level(0, 5).mean)
        for position, low in enumerate(stretches[1:], 1):
            # By its lower bound, so that a few lucky batches are no peak.
            peak = max(stretches[:position], key=lambda level: level.mean - 2 * level.error)
            if peak.sigmas_above(low) >= _FALL_SIGMAS:
                drop = peak.mean - low.mean
                was_fine = [s for s in stretches[:position] if s.mean > peak.mean - drop / 4]
                onset = int(self.curve.steps[self.curve.index(was_fine[-1].last_step + 1)])
                lost = drop / max(peak.mean - opening, 0.1 * drop)
                falls.append(Fall(peak, low, onset, drop / self.scale, lost))
        return falls

    @property
    def harm(self) -> Fall | None:
        """The fall that it is still in, if that is deep and cost half of what had been gained."""
        for fall in self.falls[-1:]:
            if fall.low == self.now and fall.depth >= _HARMFUL_DEPTH and fall.lost >= 0.5:
                return fall
        return None


class Progress:
    """The training reward and the held-out one together. Either may be missing.

    Args:
        spread: The standard deviation of the training reward.
        task_parts: The parts of it that pay for solving the task.
        best: Its highest value in each batch.
    """

    def __init__(
        self,
        training: Reward | None,
        held_out: Reward | None,
        spread: Curve | None,
        task_parts: list[Curve],
        best: Curve | None,
    ) -> None:
        self.training, self.held_out = training, held_out
        self._spread, self._task_parts, self._best = spread, task_parts, best
        self._rewards = [reward for reward in (training, held_out) if reward is not None]

    def improved(self, since: float = 0, by: float = 0) -> bool:
        return any(reward.gain(since, by) for reward in self._rewards)

    def stagnant(self, since: float = 0, by: float = 0) -> bool:
        """Unlike ``not improved``, this takes a reward that shows it."""
        is_shown = any(len(r.curve.since(since)) >= MIN_POINTS for r in self._rewards)
        return is_shown and not self.improved(since, by)

    def harm(self, since: float, until: float = math.inf) -> Fall | None:
        """A lasting fall of the reward that began between these steps, or near them."""
        if self.held_out and not self.held_out.harm and self.held_out.gain(since):
            return None  # The prompts got harder, and the model did not get worse.
        for reward in self._rewards:
            lead = _lead(reward.curve, since)
            if (fall := reward.harm) and since - lead <= fall.onset_step <= until + 3 * lead:
                return fall
        return None

    def rose_before_falling(self, since: float) -> bool:
        """Whether the reward went on from ``since`` to a higher peak, which it then lost."""
        for reward in self._rewards:
            if fall := reward.harm:
                then = reward.around(since)
                return fall.peak.last_step > since and fall.peak.sigmas_above(then) >= _GAIN_SIGMAS
        return False

    @cached_property
    def solved(self) -> bool:
        """Whether nearly every rollout now earns the best reward seen."""
        reward = self.training or self.held_out
        if reward is None or not reward.is_at_its_top:
            return False
        if self._task_parts and not any(map(_is_earned, self._task_parts)):
            return False  # It has only reached the top of what the format pays.
        best = self._best if reward is self.training else None
        if best is not None and reward.is_far_below(quantile(best.values, 0.9)):
            return False  # Single rollouts have shown that it can go much higher.
        if self._spread is None:
            return True
        spread = median(self._spread.since(reward.now.first_step))
        was_never_wide = spread <= 0.3 * reward.now.mean and not reward.gain()
        return was_never_wide or spread <= 0.7 * float(self._spread.values.max())

    @cached_property
    def may_be_perfect(self) -> bool:
        """Whether the reward has only ever had one value, and that may be the full score.

        A resume of a solved task looks so. No curve tells it from a grader that is stuck.
        """
        if self.training is None or not self.training.is_constant:
            return False
        if self._task_parts:
            return all(map(_is_earned, self._task_parts))
        return is_full_score(self.training.now.mean)

    def describe(self, since: float) -> str:
        """A sentence on the reward from ``since`` on."""
        if fall := self.harm(since):
            is_training = self.training is not None and fall is self.training.harm
            name = "reward" if is_training else "held-out reward"
            return f"The {name} fell from {fall.peak.mean:.3g} to {fall.low.mean:.3g}."
        for reward in self._rewards:
            if gain := reward.gain(since):
                name = "reward" if reward is self.training else "held-out reward"
                return f"The {name} rose from {gain[0].mean:.3g} to {gain[1].mean:.3g} meanwhile."
        if self._rewards:
            return f"The reward has not risen since, and is at {self._rewards[0].now.mean:.3g}."
        return "No reward was logged to show what that did."


def is_full_score(reward: float) -> bool:
    """Whether it could be one. They are whole numbers, such as 1, 2 or 100."""
    return 0.5 < reward < math.inf and math.isclose(reward, round(reward), rel_tol=1e-6)


def _is_earned(part: Curve) -> bool:
    reward = Reward(part)
    return reward.now.mean > 0 if reward.is_constant else reward.height >= 0.5


def _lead(curve: Curve, step: float) -> float:
    """How long before a symptom shows the reward may already have begun to fall."""
    first, last = int(curve.steps[0]), int(curve.steps[-1])
    return 10 * (last - first) / len(curve) + 0.2 * (step - first)
