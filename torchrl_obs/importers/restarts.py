"""Find where a log starts over: a metric goes back to a step at which it has a value already.

Rows that merely come in another order, as after sorting them or a late evaluation, are no restart.
"""

import functools
from collections.abc import Collection, Mapping

import numpy as np

from torchrl_obs.importers.log import Log, Points, check_attempt_count, check_name_count


class Restarts:
    """Follows rows that hold several metrics each.

    Attributes:
        repeats: The latest row has the metrics of another at its step, in the same attempt.
    """

    def __init__(self) -> None:
        self.repeats = False
        self._bits: dict[str, int] = {}
        self._mask = functools.lru_cache(256)(self._new_mask)
        self._logged: dict[int, int] = {}  # For each step, a bit for each name.
        self._previous = self._highest = -1

    def begins_with(self, step: int, names: Collection[str]) -> bool:
        """Whether this row, the next in the log, is the first of a new attempt."""
        before, now = self._logged.get(step, 0), self._mask(tuple(names))
        went_back = step < self._highest and step != self._previous
        # Most of its names, since every row may have an epoch.
        is_repeat = 2 * (before & now).bit_count() > len(names)
        if is_restart := went_back and is_repeat:
            self._logged, self._highest, before = {}, -1, 0
        self.repeats = is_repeat and not is_restart
        self._logged[step] = before | now if before else now
        self._previous, self._highest = step, max(step, self._highest)
        return is_restart

    def _new_mask(self, names: tuple[str, ...]) -> int:
        check_name_count(len(names))
        return sum(1 << self._bits.setdefault(name, len(self._bits)) for name in names)


def add_separate_series(log: Log, series: Mapping[str, Points]) -> None:
    """Add metrics that were stored apart, so that their order among each other is lost.

    The one that starts over most often gives the attempts. A point of one that shows fewer
    restarts goes to the attempt that is in view at its step, unless it was logged again.
    """
    check_name_count(len(series))
    pieces = {name: _pieces(points) for name, points in series.items() if len(points.steps)}
    model = max(pieces.values(), key=len, default=[])
    starts = np.array([0, *(piece.steps.min() for piece in model[1:])])
    attempts: list[dict[str, Points]] = [{} for _ in model]
    for name, own in pieces.items():
        for number, piece in _shared_out(own, starts) if len(own) < len(model) else enumerate(own):
            attempts[number][name] = piece
    for attempt in attempts:
        log.restart()
        for name, piece in attempt.items():
            log.add_series(name, *piece)


def _pieces(points: Points) -> list[Points]:
    _, first_at, kind = np.unique(points.steps, return_index=True, return_inverse=True)
    is_repeat = first_at[kind] < np.arange(len(kind))
    cuts = np.flatnonzero((np.diff(points.steps) < 0) & is_repeat[1:]) + 1
    check_attempt_count(len(cuts) + 1)
    return [Points(*piece) for piece in zip(*(np.split(a, cuts) for a in points), strict=True)]


def _shared_out(pieces: list[Points], starts: np.ndarray) -> list[tuple[int, Points]]:
    in_view, hidden_from = [], np.inf
    for piece in reversed(pieces):
        in_view.append(np.array(piece)[:, piece.steps < hidden_from])
        hidden_from = min(hidden_from, piece.steps.min())
    points = np.hstack(in_view[::-1])
    # An attempt is in view from the lowest start among it and all later ones.
    attempts = np.minimum.accumulate(starts[::-1])[::-1].searchsorted(points[0], "right") - 1
    return [(n, Points(*points[:, attempts == n])) for n in np.unique(attempts).tolist()]
