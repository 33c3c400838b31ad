"""Find the part of a curve in which something holds on most points, so that no spike counts."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_obs.doctor.findings import Severity, Symptom
from torchrl_obs.doctor.statistics import Curve, Values, confidence, median, noise

MIN_POINTS = 8
# A spell that has ended is worth telling only if it took this share of the run.
_SHARE_OF_RUN = 0.05


@dataclasses.dataclass(frozen=True)
class Spell:
    """The points of ``curve`` from ``start`` up to ``stop``.

    Attributes:
        onset_step: Where the curve set out for the spell, which may be before its first point.
        level: The median of the points at fault.
        baseline: The level that it left, where there was one.
    """

    curve: Curve
    start: int
    stop: int
    onset_step: int
    level: float
    confidence: float
    baseline: float | None = None

    @property
    def points(self) -> int:
        return self.stop - self.start

    @property
    def first_step(self) -> int:
        return int(self.curve.steps[self.start])

    @property
    def middle_step(self) -> int:
        return int(self.curve.steps[(self.start + self.stop) // 2])

    @property
    def ongoing(self) -> bool:
        return self.stop == len(self.curve)

    @property
    def mean(self) -> float:
        return float(self.curve.values[self.start : self.stop].mean())

    @property
    def latest(self) -> float:
        """The median of its last points."""
        return median(self.curve.values[max(self.start, self.stop - MIN_POINTS) : self.stop])

    @property
    def from_the_start(self) -> bool:
        return self.start < min(MIN_POINTS, len(self.curve) / 4)

    def symptom(self, severity: Severity, explanation: str, **evidence: Any) -> Symptom:
        """A run that came out of the spell is not lost, so that is a warning at most."""
        end_step = None if self.ongoing else int(self.curve.steps[self.stop - 1])
        if end_step is not None:
            severity = "warning" if severity == "critical" else severity
            explanation += f" This ended at step {end_step}."
        numbers = {"signal": self.curve.name, "level": self.level, "points": self.points}
        if self.baseline is not None:
            numbers["baseline"] = self.baseline
        return Symptom(
            severity, self.onset_step, self.confidence, explanation, numbers | evidence, end_step
        )


def find_spell(
    curve: Curve,
    holds: NDArray[np.bool_ | np.float64],
    share: float = 0.6,
    min_points: int = MIN_POINTS,
) -> Spell | None:
    """The spell that still goes on, or else the strongest that has ended.

    Args:
        holds: For each point whether it is at fault, or to what part, from 0 to 1.
        share: The least mean of ``holds`` within a spell.

    >>> curve = Curve(np.arange(60), np.r_[np.zeros(10), 9.0, np.zeros(29), np.ones(20)])
    >>> spell = find_spell(curve, curve.values > 0.5)
    >>> spell.onset_step, spell.points, spell.ongoing
    (40, 20, True)
    """
    if holds.sum() < share * min_points:
        return None
    score = np.concatenate([[0.0], np.cumsum(holds - share)])
    excess = score - np.minimum.accumulate(score)
    candidates = [(int(excess.argmax()), max(min_points, _SHARE_OF_RUN * len(curve)))]
    latest = int(score.argmin())
    # A few good points do not end a spell: it has ended when they are too many to be luck.
    if score[latest:].max() - score[-1] <= min(0.25 * excess[-1] + share, 2 * MIN_POINTS * share):
        candidates.insert(0, (len(curve), min_points))
    for stop, least in candidates:
        start = int(score[: stop + 1].argmin())
        if stop - start >= least and _is_beyond_luck(holds, start, stop):
            level = median(curve.values[start:stop][holds[start:stop] > 0])
            sure = confidence(stop - start, min_points)
            return Spell(curve, start, stop, int(curve.steps[start]), level, sure)
    return None


def above(curve: Curve, limit: float, min_points: int = MIN_POINTS) -> Spell | None:
    return find_spell(curve, curve.values >= limit, min_points=min_points)


def rise(curve: Curve, factor: float, floor: float = 0.0, share: float = 0.6) -> Spell | None:
    """A spell at ``factor`` times the lowest level before it, and above ``floor``."""
    levels = curve.medians
    positive = np.where(levels.values > 0, levels.values, np.inf)  # Nothing is a multiple of 0.
    lowest = _so_far(curve, np.minimum.accumulate(positive))
    spell = find_spell(curve, curve.values > np.maximum(factor * lowest, floor), share)
    return spell and traced_back(spell, float(lowest[spell.start]))


def fall(curve: Curve, factor: float, share: float = 0.6, opening: bool = False) -> Spell | None:
    """A spell at the highest level before it over ``factor``.

    Args:
        opening: Count the first point as a level, less what noise may have added. A collapse can
            be over by the second row of a log.
    """
    highest = _so_far(curve, np.maximum.accumulate(curve.medians.values))
    if opening:
        early = curve.values[1 : 4 * MIN_POINTS]
        scatter = noise(np.log(early[early > 0]))
        highest = np.maximum(highest, curve.values[0] * math.exp(-2 * scatter))
    spell = find_spell(curve, (curve.values * factor <= highest) & (highest > 0), share)
    return spell and traced_back(spell, float(highest[spell.start]))


def traced_back(spell: Spell, baseline: float) -> Spell:
    """Move the onset back to where the curve was a third of the way from ``baseline``."""
    values = spell.curve.values[: spell.start + 1]
    # By ratio, and at most a factor of 4, since the level may be zero or astronomical.
    ratio = min(4.0, max(0.25, math.cbrt(spell.level / baseline))) if baseline > 0 else 1.0
    left = values > baseline * ratio if spell.level > baseline else values < baseline * ratio
    onset = min(spell.start, int(np.concatenate([[0.0], np.cumsum(left - 0.7)]).argmin()))
    return dataclasses.replace(spell, onset_step=int(spell.curve.steps[onset]), baseline=baseline)


def _so_far(curve: Curve, by_block: Values) -> Values:
    """For each point, the entry of the last block that had ended by then, or of the first."""
    ends = curve.steps.searchsorted(curve.medians.steps)
    return np.repeat(by_block, np.diff(np.concatenate([[0], ends[1:], [len(curve)]])))


def _is_beyond_luck(holds: NDArray[np.bool_ | np.float64], start: int, stop: int) -> bool:
    """Whether the rate in the rest of the run would hardly ever give such a streak."""
    points, others = stop - start, len(holds) - (stop - start)
    if points >= others:
        return True
    inside = float(holds[start:stop].sum())
    rate, usual = inside / points, (float(holds.sum()) - inside + 0.5) / (others + 1)
    surprise = rate * math.log(rate / usual)
    if rate < 1:
        surprise += (1 - rate) * math.log((1 - rate) / (1 - usual))
    return rate > usual and points * surprise > math.log(len(holds)) + 4
