"""The spans of one thread at one depth, of which any stretch is found at once."""

import numpy as np

from torchrl_obs.run.timeline.spans import JITTER_S, Spans

_BLOCK = 64


class Strip:
    """Adding to its end costs only what is added.

    Attributes:
        spans: By their start.
    """

    def __init__(self) -> None:
        self.spans = self._room = Spans.joined([])
        self._longest_s = 0.0
        self._peaks = np.empty(0, np.int64)  # The longest span of each whole block.

    def add(self, new: Spans) -> None:
        kept = int(self.spans.start.searchsorted(new.start.min(), "right"))
        tail = Spans.joined([self.spans.take(slice(kept, None)), new])
        tail, size = tail.take(np.argsort(tail.start, kind="stable")), kept + tail.size
        if size > self._room.size:
            self._room = Spans(*(np.resize(column, size + size // 8) for column in self._room))
        for column, values in zip(self._room, tail, strict=True):
            column[kept:size] = values
        self.spans = self._room.take(slice(size))
        self._longest_s = max(self._longest_s, float(new.seconds.max()))
        first = kept // _BLOCK * _BLOCK
        blocks = self.spans.take(slice(first, size // _BLOCK * _BLOCK)).seconds.reshape(-1, _BLOCK)
        peaks = first + _BLOCK * np.arange(len(blocks)) + blocks.argmax(1)
        self._peaks = np.concatenate([self._peaks[: first // _BLOCK], peaks])

    def within(self, low: float, high: float, most: int | None = None) -> tuple[Spans, int]:
        """The spans that reach into a stretch of time, and their number.

        Of more than ``most``, it gives the longest in each of ``most`` equal slices.
        """
        start, end = self.spans.start, self.spans.end
        earliest, first = start.searchsorted([low - self._longest_s - JITTER_S, low])
        last = int(start.searchsorted(high, "right"))
        earlier = earliest + np.flatnonzero(end[earliest:first] >= low)
        count = len(earlier) + last - int(first)
        if most is None or count <= most:
            return self.spans.take(np.concatenate([earlier, np.arange(first, last)])), count
        edges = np.concatenate([start.searchsorted(np.linspace(low, high, most + 1)[1:-1]), [last]])
        rows = np.concatenate([earlier, self._candidates(int(first), edges)])
        seconds = end[rows] - start[rows]
        cuts = np.unique(np.concatenate([[0], rows.searchsorted(edges)]))
        longest = np.repeat(np.maximum.reduceat(seconds, cuts[:-1]), np.diff(cuts))
        winners = np.flatnonzero(seconds == longest)
        return self.spans.take(rows[winners[winners.searchsorted(cuts[:-1])]]), count

    def end_before(self, moment: float) -> float:
        """The end of the last span that starts before ``moment``."""
        row = int(self.spans.start.searchsorted(moment))
        return float(self.spans.end[row - 1]) if row else -np.inf

    def _candidates(self, first: int, edges: np.ndarray) -> np.ndarray:
        last = int(edges[-1])
        if last - first <= _BLOCK * (2 + len(edges) // 2):
            return np.arange(first, last)
        low, high = -(-first // _BLOCK), last // _BLOCK
        loose = np.arange(first, low * _BLOCK), np.arange(high * _BLOCK, last)
        # A span that is longer than a slice is the last to start in it.
        rows = np.concatenate([loose[0], self._peaks[low:high], loose[1], edges[edges > first] - 1])
        rows.sort(kind="stable")
        return rows
