"""Which of many spans was running at a moment."""

from array import array

import numpy as np


class Spans:
    """Spans that are added a batch at a time, and kept in 20 bytes each.

    Attributes:
        label: A number for each span, such as its name's place in a list.
    """

    def __init__(self) -> None:
        self.start, self.duration, self.label = array("d"), array("d"), array("i")

    def add(self, start: float, duration: float, label: int) -> None:
        self.start.append(start)
        self.duration.append(duration)
        self.label.append(label)


class Nesting:
    """Spans in the order of their starts, each with the one that it lies in.

    >>> spans = Spans()
    >>> for label, (start, duration) in enumerate([(0, 10), (2, 3), (12, 1)]):
    ...     spans.add(start, duration, label)
    >>> Nesting(spans).innermost(np.array([-1, 3, 7, 11])).tolist()
    [-1, 1, 0, -1]
    """

    def __init__(self, spans: Spans) -> None:
        start, duration = np.asarray(spans.start), np.asarray(spans.duration)
        order = np.lexsort((-duration, start))
        self.label = np.asarray(spans.label)[order]
        self._start = start[order]
        end = self._start + duration[order]
        # The sum is rounded: in epoch microseconds, to a quarter. The last entry stands for -1.
        self._end = np.append(end + np.spacing(np.abs(end)), np.inf)
        self.outer = np.append(_around((self._start + end) / 2, self._end[:-1]), -1)

    def innermost(self, times: np.ndarray) -> np.ndarray:
        """For each time, the place of the latest span to start that had not ended, or -1."""
        found = np.searchsorted(self._start, times, "right") - 1
        ended = np.flatnonzero(self._end[found] < times)
        while len(ended):
            found[ended] = self.outer[found[ended]]
            ended = ended[self._end[found[ended]] < times[ended]]
        return found

    def latest(self, times: np.ndarray, grace: float) -> np.ndarray:
        """Likewise the latest to start, unless it had ended more than ``grace`` before."""
        found = np.searchsorted(self._start, times, "right") - 1
        return np.where(self._end[found] + grace >= times, found, -1)


def _around(middles: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each span, the latest before it that is still running at its middle, or -1.

    By the middle, since rounding can put a call's end after that of its caller.
    """
    if (middles[1:] > ends[:-1]).all():
        return np.full(len(ends), -1, np.int32)
    outer = array("i")
    open_spans, open_ends = [-1], [np.inf]
    for place, (middle, end) in enumerate(zip(middles.data, ends.data, strict=True)):
        while open_ends[-1] < middle:
            del open_spans[-1], open_ends[-1]
        outer.append(open_spans[-1])
        open_spans.append(place)
        open_ends.append(end)
    return np.asarray(outer)
