"""Phases as arrays, and a place in time for those of a log that gives only their lengths."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from torchrl_obs.run.phase_times import Phase

NO_STEP = -1
# A start is read from the wall clock and a length from a steady one, so neighbours may overlap.
JITTER_S = 1e-4


class Spans(NamedTuple):
    """An entry for each span. ``phase`` is a place in a list of :class:`Phase`."""

    start: np.ndarray
    end: np.ndarray
    step: np.ndarray
    phase: np.ndarray

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        nothing = np.empty(0), np.empty(0), np.empty(0, np.int64), np.empty(0, np.int32)
        return cls(*map(np.concatenate, zip(nothing, *pieces, strict=True)))

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def seconds(self) -> np.ndarray:
        lengths: np.ndarray = self.end - self.start
        return lengths

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(column[rows] for column in self))

    def moved(self, seconds: float | np.ndarray) -> Self:
        return self._replace(start=self.start + seconds, end=self.end + seconds)


def laid_out(spans: Spans, phases: Sequence[Phase]) -> Spans:
    """Step after step from 0, and in each the phases in their order, inside their parents."""
    steps, column = np.unique(spans.step, return_inverse=True)
    rows = dict(groups(spans.phase))
    present = {(phases[code].name, phases[code].depth) for code in rows}
    children: dict[tuple[str | None, int] | None, list[int]] = {}
    for code in rows:
        parent = phases[code].parent, phases[code].depth - 1
        children.setdefault(parent if parent in present else None, []).append(code)
    start, seconds = np.zeros(spans.size), spans.seconds

    def place(codes: list[int], clock: np.ndarray) -> np.ndarray:
        for code in codes:
            own = rows[code][np.argsort(column[rows[code]], kind="stable")]
            before = np.cumsum(seconds[own]) - seconds[own]
            start[own] = clock[column[own]] + before - before[column[own].searchsorted(column[own])]
            inner = place(children.pop((phases[code].name, phases[code].depth), []), clock)
            clock = np.maximum(inner, clock + np.bincount(column[own], seconds[own], len(steps)))
        return clock

    lengths = place(children.get(None, []), np.zeros(len(steps)))
    start += (np.cumsum(lengths) - lengths)[column]
    return spans._replace(start=start, end=start + seconds)


def groups(codes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each distinct code, and where it is.

    >>> [(code, rows.tolist()) for code, rows in groups(np.array([7, 2, 7]))]
    [(2, [1]), (7, [0, 2])]
    """
    order = np.argsort(codes, kind="stable")
    cuts = np.flatnonzero(np.diff(codes[order])) + 1
    return [(int(codes[rows[0]]), rows) for rows in np.split(order, cuts) if len(rows)]
