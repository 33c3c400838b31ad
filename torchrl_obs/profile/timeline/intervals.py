"""Arithmetic on stretches of time."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_NEVER = np.iinfo(np.int64).max


class Spans(NamedTuple):
    """Stretches that may overlap. ``name`` holds places in ``names``."""

    names: list[str]
    name: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def of(cls, spans: list[tuple[str, int, int]]) -> "Spans":
        places: dict[str, int] = {}
        rows = [(places.setdefault(name, len(places)), start, end) for name, start, end in spans]
        return cls(list(places), *np.array(rows, np.int64).reshape(-1, 3).T)

    def take(self, which: np.ndarray) -> "Spans":
        return Spans(self.names, self.name[which], self.start[which], self.end[which])

    def followed_by(self, other: "Spans") -> "Spans":
        return Spans(
            self.names + other.names,
            np.append(self.name, other.name + len(self.names)),
            np.append(self.start, other.start),
            np.append(self.end, other.end),
        )

    def longest(self, count: int) -> "Spans":
        return self.take(np.argsort(self.start - self.end, kind="stable")[:count])

    def coverage(self) -> "Coverage":
        return Coverage(self.start, self.end)


class Coverage:
    """The time that lies in at least one of some stretches.

    >>> busy = Coverage([0, 5, 20], [10, 12, 30])
    >>> busy.length, (busy - Coverage([8], [25])).length, busy.length_in(Coverage([11], [21]))
    (22, 13, 2)
    """

    def __init__(self, start: ArrayLike = (), end: ArrayLike = ()) -> None:
        self.start, self.end = np.array(start, np.int64), np.array(end, np.int64)
        if len(self.start) > 1:
            self.start.sort()
            self.end.sort()
            # Where one stretch more has to start before the next can end, all earlier are over.
            is_gap = np.concatenate(([True], self.start[1:] > self.end[:-1], [True]))
            self.start, self.end = self.start[is_gap[:-1]], self.end[is_gap[1:]]

    @property
    def length(self) -> int:
        return int(self._sums[-1])

    def length_in(self, other: "Coverage") -> int:
        if not len(self.start):
            return 0
        return int((self._before(other.end) - self._before(other.start)).sum())

    def __or__(self, other: "Coverage") -> "Coverage":
        if not len(other.start):
            return self
        return Coverage(np.append(self.start, other.start), np.append(self.end, other.end))

    def __sub__(self, other: "Coverage") -> "Coverage":
        if not (len(self.start) and len(other.start)):
            return self
        return (self._gaps() | other._without_instants())._gaps()

    def _gaps(self) -> "Coverage":
        return _lasting(np.append(-_NEVER, self.end), np.append(self.start, _NEVER))

    def _without_instants(self) -> "Coverage":
        return _lasting(self.start, self.end)

    def _before(self, times: np.ndarray) -> np.ndarray:
        begun = np.searchsorted(self.start, times, "right")
        still_to_come = np.where(begun > 0, np.maximum(self.end[begun - 1] - times, 0), 0)
        covered: np.ndarray = self._sums[begun] - still_to_come
        return covered

    @cached_property
    def _sums(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.end - self.start))


def _lasting(start: np.ndarray, end: np.ndarray) -> Coverage:
    lasts = end > start
    return Coverage(start[lasts], end[lasts])


def parents(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """For each stretch, the place of the innermost one that holds it whole, or -1.

    >>> parents(np.array([0, 1, 3, 3, 8]), np.array([10, 3, 4, 6, 12])).tolist()
    [-1, 0, 3, 0, -1]
    """
    order = np.lexsort((-end, start))
    ends = np.append(end[order], _NEVER)
    needed = np.maximum(ends[:-1], start[order] + 1)
    # Each guesses the one before it, and while that ends too soon, takes over that one's guess.
    guess = np.arange(-1, len(order) - 1)
    unsettled = np.arange(len(order))
    while len(unsettled := unsettled[ends[guess[unsettled]] < needed[unsettled]]):
        guess[unsettled] = guess[guess[unsettled]]
    parent = np.empty_like(order)
    parent[order] = np.append(order, -1)[guess]
    return parent


def depths(parent: np.ndarray) -> np.ndarray:
    """
    >>> depths(np.array([-1, 0, 3, 0, -1])).tolist()
    [0, 1, 2, 1, 0]
    """
    above, depth = np.append(parent, -1), np.append(parent >= 0, 0)
    while (above >= 0).any():
        above, depth = above[above], depth + depth[above]
    return depth[:-1]
