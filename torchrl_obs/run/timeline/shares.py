"""Which phase each moment of a thread belongs to, summed by step."""

from typing import NamedTuple

import numpy as np

from torchrl_obs.run.timeline.spans import Spans, groups

MOST_NAMES = 32
"""Names past this many count as one."""


class Tally(NamedTuple):
    """For each step its seconds outside any phase, and then in each name, and when it ran."""

    steps: np.ndarray
    seconds: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def empty(cls) -> "Tally":
        return cls(np.empty(0, np.int64), np.empty((0, 1)), np.empty(0), np.empty(0))

    def plus(self, other: "Tally", sign: int = 1) -> "Tally":
        """It may reuse this tally's arrays."""
        total = self._with_room(other)
        rows = total.steps.searchsorted(other.steps)
        total.seconds[rows, : other.seconds.shape[1]] += sign * other.seconds
        total.start[rows] = np.minimum(total.start[rows], other.start)
        total.end[rows] = np.maximum(total.end[rows], other.end)
        return total

    def row_of(self, step: int) -> int | None:
        row = int(self.steps.searchsorted(step))
        return row if row < len(self.steps) and self.steps[row] == step else None

    def _with_room(self, other: "Tally") -> "Tally":
        places = self.steps.searchsorted(other.steps)
        is_new = places == self.steps.searchsorted(other.steps, "right")
        wider = max(0, other.seconds.shape[1] - self.seconds.shape[1])
        if not wider and not is_new.any():
            return self
        places = places[is_new]
        return Tally(
            np.insert(self.steps, places, other.steps[is_new]),
            np.insert(np.pad(self.seconds, ((0, 0), (0, wider))), places, 0, axis=0),
            np.insert(self.start, places, np.inf),
            np.insert(self.end, places, -np.inf),
        )


def tally(spans: Spans, depths: np.ndarray, names: np.ndarray) -> Tally:
    """A moment counts once: for the innermost phase, and the step of the last start or end.

    Args:
        depths, names: For each phase, its depth and its name's number.
    """
    if not spans.size:
        return Tally.empty()
    spans = spans.take(np.lexsort((depths[spans.phase], spans.start)))
    # Of equal times, an end comes before a start, and an inner phase ends first.
    times = np.concatenate([spans.end[::-1], spans.start])
    order = np.argsort(times, kind="stable")
    times, moments = times[order], times[order[:-1]]
    columns = np.zeros(len(moments), np.int64)
    for _, rows in groups(depths[spans.phase]):
        level = spans.take(rows)
        reach = np.maximum.accumulate(level.end)  # Tasks of one thread may overlap.
        holder = np.maximum.accumulate(np.where(level.end == reach, np.arange(level.size), 0))
        latest = level.start.searchsorted(moments, "right") - 1
        covered = (latest >= 0) & (reach[latest] > moments)
        own = 1 + np.minimum(names[level.phase[holder]], MOST_NAMES)
        columns = np.where(covered, own[latest], columns)
    steps, row = np.unique(spans.step, return_inverse=True)
    width = int(columns.max()) + 1
    cells = np.concatenate([row[::-1], row])[order[:-1]] * width + columns
    seconds = np.bincount(cells, np.diff(times), len(steps) * width).reshape(-1, width)
    start, end = np.full(len(steps), np.inf), np.full(len(steps), -np.inf)
    np.minimum.at(start, row, spans.start)
    np.maximum.at(end, row, spans.end)
    return Tally(steps, seconds, start, end)
