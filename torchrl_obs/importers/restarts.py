"""Find where a log starts over: a metric goes back to a step at which it has a value already.

Rows that merely come in another order, as after sorting them or a late evaluation, are no restart.
"""

from collections.abc import Collection, Mapping

import numpy as np

from torchrl_obs.importers.log import Log, Points


class Restarts:
    """Follows rows that hold several metrics each.

    Attributes:
        repeated: The first step that has two rows of the same metrics within one attempt.
    """

    def __init__(self) -> None:
        self.repeated: int | None = None
        self._logged: dict[int, frozenset[str]] = {}
        self._shared: dict[frozenset[str], frozenset[str]] = {}
        self._previous = self._highest = -1

    def begins_with(self, step: int, names: Collection[str]) -> bool:
        """Whether this row, the next in the log, is the first of a new attempt."""
        before = self._logged.get(step, frozenset())
        went_back = step < self._highest and step != self._previous
        # Most of its names, since every row may have an epoch.
        is_repeat = bool(before) and 2 * len(before.intersection(names)) > len(names)
        if is_restart := went_back and is_repeat:
            self._logged, self._highest, before = {}, -1, frozenset()
        elif is_repeat and self.repeated is None:
            self.repeated = step
        now = before.union(names)
        self._logged[step] = self._shared.setdefault(now, now)
        self._previous, self._highest = step, max(step, self._highest)
        return is_restart


def add_separate_series(log: Log, series: Mapping[str, Points]) -> None:
    """Add metrics that were stored apart, so that their order among each other is lost.

    The one that starts over most often gives the attempts. A point of one that shows fewer
    restarts goes to the attempt that is in view at its step, unless it was logged again.
    """
    pieces = {name: _pieces(points) for name, points in series.items() if len(points.steps)}
    model = max(pieces.values(), key=len, default=[])
    starts = np.array([0, *(piece.steps.min() for piece in model[1:])])
    for name, own in pieces.items():
        if len(own) < len(model):
            pieces[name] = _shared_out(own, starts)
    for number in range(len(model)):
        log.restart()
        for name, own in pieces.items():
            log.add_series(name, *own[number])


def _pieces(points: Points) -> list[Points]:
    _, first_at, kind = np.unique(points.steps, return_index=True, return_inverse=True)
    is_repeat = first_at[kind] < np.arange(len(kind))
    cuts = np.flatnonzero((np.diff(points.steps) < 0) & is_repeat[1:]) + 1
    return [Points(*piece) for piece in zip(*(np.split(a, cuts) for a in points), strict=True)]


def _shared_out(pieces: list[Points], starts: np.ndarray) -> list[Points]:
    in_view, hidden_from = [], np.inf
    for piece in reversed(pieces):
        in_view.append(np.array(piece)[:, piece.steps < hidden_from])
        hidden_from = min(hidden_from, piece.steps.min())
    points = np.hstack(in_view[::-1])
    # An attempt is in view from the lowest start among it and all later ones.
    attempts = np.minimum.accumulate(starts[::-1])[::-1].searchsorted(points[0], "right") - 1
    return [Points(*points[:, attempts == number]) for number in range(len(starts))]
