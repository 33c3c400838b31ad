"""Put metrics that count different things, such as episodes and updates, on one step axis."""

from collections.abc import Callable, Mapping

import numpy as np

from torchrl_obs.importers.log import Points
from torchrl_obs.signals import candidates

# An axis is another one if it runs this many times as fast, or as slowly.
_OTHER_PACE = 1.5
# Without times it takes more to tell, since a metric may simply have stopped.
_OTHER_SCALE = 3
_ENOUGH_POINTS = 5


def aligned(metrics: Mapping[str, Points], report: Callable[[str], None]) -> dict[str, Points]:
    """Move each metric of another axis to the steps that the reward had at the same times."""
    name = _reference(metrics)
    if name is None or not _has_times(metrics[name]):
        return dict(metrics)
    order = metrics[name].times.argsort(kind="stable")
    reference = Points(*(column[order] for column in metrics[name]))
    moved = {
        other: points._replace(steps=_steps_at(points.times, reference))
        for other, points in metrics.items()
        if _has_times(points) and _runs_at_another_pace(points, reference)
    }
    if moved:
        report(
            f"Its metrics count steps in different ways. {len(moved)} of them, such as "
            f"{next(iter(moved))}, are aligned by time with the steps of {name}."
        )
    return {**metrics, **moved}


def share_an_axis(metrics: Mapping[str, Points], report: Callable[[str], None]) -> bool:
    """Whether the signals that have no times to be aligned by seem to count the same steps."""
    best = (
        found[0].name for signal, found in candidates(metrics).items() if signal != "eval_reward"
    )
    scales = sorted(
        (points.steps.max(), np.ptp(points.steps) / len(np.unique(points.steps)), name)
        for name in best
        if len((points := metrics[name]).steps) >= _ENOUGH_POINTS and not _has_times(points)
    )
    if not scales:
        return True
    (low_end, low_gap, low), (high_end, high_gap, high) = scales[0], scales[-1]
    if high_end <= _OTHER_SCALE * low_end or high_gap <= _OTHER_SCALE * low_gap:
        return True
    report(
        f"{low} and {high} seem to count steps in different ways, and there are no times to "
        "align them by."
    )
    return False


def _reference(metrics: Mapping[str, Points]) -> str | None:
    rewards = [found.name for found in candidates(metrics).get("reward_mean", ())]
    longest = max(metrics, key=lambda name: len(metrics[name].steps), default=None)
    return next((n for n in rewards if len(metrics[n].steps) >= _ENOUGH_POINTS), longest)


def _has_times(points: Points) -> bool:
    return not np.isnan(points.times).any()


def _runs_at_another_pace(points: Points, reference: Points) -> bool:
    during = np.flatnonzero(
        (points.times > reference.times[0]) & (points.times < reference.times[-1])
    )
    if not len(during):
        return False
    latest = during[points.times[during].argmax()]
    after = reference.times.searchsorted(points.times[latest])
    # The reference was between two of its own steps at that moment.
    low, high = reference.steps[after - 1], reference.steps[after]
    slack = 2 * max(1, high - low)
    return not (low - slack) / _OTHER_PACE <= points.steps[latest] <= (high + slack) * _OTHER_PACE


def _steps_at(times: np.ndarray, reference: Points) -> np.ndarray:
    halfway = (reference.times[1:] + reference.times[:-1]) / 2
    steps: np.ndarray = reference.steps[halfway.searchsorted(times)]
    return steps
