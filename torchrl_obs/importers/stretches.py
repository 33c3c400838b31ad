"""Tell restarts from continuations, in logs that are read as whole curves."""

from collections import Counter

import numpy as np

from torchrl_obs.importers.log import MAX_STEP, Log, Points


class Stretches:
    """Adds a log's curves to ``log``, one uninterrupted stretch of writing at a time.

    A stretch starts a new attempt if it begins after the ones before it ended, and goes back over
    the metrics that hold most of their points. So an evaluation job or another rank hides nothing.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._last_steps: dict[str, int] = {}
        self._sizes: Counter[str] = Counter()
        self._ended = -np.inf

    def restart(self, first_step: int) -> None:
        """Replace all that was logged from ``first_step`` on."""
        self._log.restart(start_step=min(max(first_step - 1, 0), MAX_STEP))
        self._last_steps.clear()
        self._sizes.clear()

    def add(self, curves: dict[str, Points], origin: str) -> None:
        """Add one stretch. ``origin`` names it in problems."""
        possible = (self._possible(name, points, origin) for name, points in curves.items())
        curves = {
            name: kept for name, kept in zip(curves, possible, strict=True) if kept.steps.size
        }
        if not curves:
            return
        again = [name for name, points in curves.items() if self._goes_back(name, points.steps)]
        is_later = not any(points.times[0] < self._ended for points in curves.values())
        if (
            again
            and is_later
            and 2 * sum(map(self._sizes.__getitem__, again)) >= self._sizes.total()
        ):
            self.restart(int(curves[max(again, key=self._sizes.__getitem__)].steps[0]))
        elif again:
            self._log.report(
                f"{origin} repeats steps of {again[0]} from another file, and is no restart of the "
                "run. Their values are combined. Open one file to see it alone."
            )
        if repeating := next((n for n, points in curves.items() if _repeats(points.steps)), None):
            self._log.report(
                f"In {origin} the steps of {repeating} go back, with no mark of a restart. Values "
                "at the same step are combined."
            )
        for name, points in curves.items():
            self._log.add_series(name, *points)
            self._last_steps[name] = max(int(points.steps.max()), self._last_steps.get(name, 0))
            self._sizes[name] += len(points.steps)
            self._ended = max(self._ended, points.times[-1])

    def _goes_back(self, name: str, steps: np.ndarray) -> bool:
        last = self._last_steps.get(name, -1)
        # One more value at the last step is an evaluation after training.
        return bool(steps[0] < last or steps[0] == last < steps[-1])

    def _possible(self, name: str, points: Points, origin: str) -> Points:
        possible = (points.steps >= 0) & (points.steps <= MAX_STEP)
        if possible.all():
            return points
        self._log.report(
            f"Skipped points of {name} in {origin} whose step is negative or too large."
        )
        return Points(*(column[possible] for column in points))


def _repeats(steps: np.ndarray) -> bool:
    """Whether the curve returns to a step that it had left."""
    moves = np.diff(steps)
    return bool((moves < 0).any() and len(np.unique(steps)) <= np.count_nonzero(moves))
