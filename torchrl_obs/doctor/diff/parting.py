"""Find the step at which one signal of two runs parts."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from torchrl_obs.doctor.outline import outline
from torchrl_obs.doctor.statistics import Curve, Level, Values, median, noise
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.signals import COMPONENT_PREFIX

_MIN_POINTS = 6
_SIGMAS = 4
# Seeds differ by more than the noise of their batches, so a gap must also be large enough to
# matter, and last.
_LEAST_RATIO, _LEAST_LENGTH_RATIO = 1.4, 1.25
_LEAST_SHARE_OF_RANGE = 0.15
_LEAST_SHARE_OF_TOTAL = 0.1
_LEAST_NOISES = 0.5
_LEAST_SHARE_OF_STEPS = 0.05
# Signals that are compared by their difference, and the least that counts. Others go by ratio.
_LEAST_DIFFERENCE = {
    **dict.fromkeys(("reward_mean", "eval_reward", "advantage_mean", "loss"), 0.0),
    **dict.fromkeys(("clip_fraction", "repetition_frac", "ess"), 0.03),
    **dict.fromkeys(("truncated_frac", "zero_variance_group_frac", "explained_variance"), 0.1),
    "staleness": 0.5,
}
# Divergences far below this are the rounding of log-probabilities.
_DIVERGENCE_FLOOR = 1e-3
# Gaps are in units of the least that matters. A spike or a NaN counts as this many.
_WIDEST_GAP = 10
_GAP_OF_A_BEGINNING = 0.4
# A seed that learns later opens a gap and closes it again.
_GAP_THAT_CLOSES = 2
_GAP_AT_THE_VERY_END = 3
_LONGEST_HOLE = 5


class NotComparableError(Exception):
    """The message says why."""


def least_reward_gap(totals: list[Series]) -> float:
    """A gap in one part of these total rewards that is too small to matter to them."""
    curves = [curve for total in totals if len(curve := Curve(*total))]
    return _LEAST_SHARE_OF_TOTAL * _travel(curves) if curves else 0.0


def compare_signal(
    signal: str, a: Series, b: Series, trend_points: int, least_reward: float
) -> dict[str, Any]:
    """The runs part where the first gap opens, and rejoin where the last one closes.

    ``a`` and ``b`` in the result are the levels at the end of the last gap, or of the runs.
    """
    steps, ours, theirs = _paired(a, b)
    with np.errstate(all="ignore"):
        gaps = _gaps(signal, steps, ours, theirs, least_reward)
        spells = list(_spells(Curve(steps, gaps)))
    last = spells[-1] if spells else []
    stop = int(steps.searchsorted(last[-1].last_step, "right")) if last else len(steps)
    points = sum(level.points for level in last) or len(steps)
    ending = slice(stop - min(points, max(_MIN_POINTS, points // 5)), stop)
    trends = [outline(Series(steps, values), trend_points) for values in (ours, theirs)]
    return {
        "parts_at_step": spells[0][0].first_step if spells else None,
        "rejoins_at_step": int(steps[stop]) if stop < len(steps) else None,
        "a": median(ours[ending]),
        "b": median(theirs[ending]),
        "trend_steps": trends[0].steps,
        "trend_a": trends[0].means,
        "trend_b": trends[1].means,
    }


def _paired(a: Series, b: Series) -> tuple[np.ndarray, Values, Values]:
    """Both at the steps of the one that was logged less often, but for holes in the other."""
    low, high = max(a.steps[0], b.steps[0]), min(a.steps[-1], b.steps[-1])
    if low > high:
        raise NotComparableError("The runs logged it over different steps.")
    within = (run.steps[(run.steps >= low) & (run.steps <= high)] for run in (a, b))
    steps = min(within, key=len)
    if len(steps) >= _MIN_POINTS:
        reach = _LONGEST_HOLE * np.median(np.diff(steps))
        for run in (a, b):
            after, before = run.steps.searchsorted(steps), run.steps.searchsorted(steps, "right")
            steps = steps[run.steps[after] - run.steps[before - 1] <= reach]
    if len(steps) < _MIN_POINTS:
        raise NotComparableError(f"It takes {_MIN_POINTS} values over the same steps.")
    return steps, np.interp(steps, *a), np.interp(steps, *b)


def _travel(curves: list[Curve]) -> float:
    return min(float(np.ptp(curve.medians.values)) for curve in curves)


def _gaps(signal: str, steps: np.ndarray, a: Values, b: Values, least_reward: float) -> Values:
    """B less A, where 1 is the least that matters. The calmer run sets the scale."""
    curves = [curve for run in (a, b) if len(curve := Curve(steps, run))]
    if not curves:
        return np.zeros(len(steps))
    if signal in _LEAST_DIFFERENCE or signal.startswith(COMPONENT_PREFIX):
        gaps = b - a
        size = median(np.abs(curves[0].values))
        # A part of the reward may be logged without its weight, and so in a unit of its own.
        floor = _LEAST_DIFFERENCE.get(signal, min(least_reward, size / 2))
        least = max(_LEAST_SHARE_OF_RANGE * _travel(curves), floor, 1e-6 * size)
    else:
        # Without this floor, values that start near zero would differ by any ratio.
        floor = 0.2 * min(median(np.abs(curve.values)) for curve in curves)
        if signal.startswith(("kl", "mismatch")):
            floor = max(floor, _DIVERGENCE_FLOOR)
        gaps = np.nan_to_num((b - a) / (np.abs(a) + np.abs(b) + floor))
        ratio = _LEAST_LENGTH_RATIO if signal.startswith("response_length") else _LEAST_RATIO
        least = (ratio - 1) / (ratio + 1)
    broken = np.isfinite(a).astype(float) - np.isfinite(b)
    gaps /= max(least, _LEAST_NOISES * noise(gaps[np.isfinite(gaps)]))
    gaps = np.where(broken, broken * _WIDEST_GAP, np.nan_to_num(gaps))
    return gaps.clip(-_WIDEST_GAP, _WIDEST_GAP)


def _spells(gaps: Curve) -> Iterator[list[Level]]:
    """Each series of stretches that lie on one side, if the gap grows wide among them and lasts."""

    def side(level: Level, least: float = _GAP_OF_A_BEGINNING) -> float:
        is_clear = abs(level.mean) > max(least, _SIGMAS * level.error)
        return float(np.sign(level.mean)) if is_clear else 0

    for _, stretches in itertools.groupby(gaps.stretches, side):
        spell = list(stretches)
        is_open = spell[-1].last_step == gaps.steps[-1]
        if is_open and abs(spell[-1].mean) < 1:  # What is left of it is too narrow to be a gap.
            is_open = False
            spell = list(itertools.dropwhile(lambda level: not side(level, 1), spell[::-1]))[::-1]
        wide = sum(
            level.points for level in spell if side(level, 1 if is_open else _GAP_THAT_CLOSES)
        )
        has_just_opened = is_open and side(spell[-1], _GAP_AT_THE_VERY_END)
        if has_just_opened or wide >= _LEAST_SHARE_OF_STEPS * len(gaps):
            yield spell
