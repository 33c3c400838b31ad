"""A run's phases on one clock, for a timeline of any length."""

import math
import re
import threading
from typing import NamedTuple, Self

import numpy as np

from torchrl_obs.run.run import Run
from torchrl_obs.run.timeline.index import TRAINER, Index, Lane
from torchrl_obs.run.timeline.shares import MOST_NAMES, Tally
from torchrl_obs.run.timeline.spans import JITTER_S, NO_STEP, Spans
from torchrl_obs.run.timeline.totals import PhaseRow, Totals

Stretch = tuple[float, float]

_MOST_IN_A_STRIP = 1000


class Excerpt(NamedTuple):
    """The spans of each lane.

    ``name`` and ``depth`` have an entry for each ``Spans.phase``, and ``name`` is a place in
    ``names``.
    """

    lanes: dict[Lane, Spans]
    is_thinned: bool
    names: list[str]
    name: np.ndarray
    depth: np.ndarray


class Shares(NamedTuple):
    """A row of ``seconds`` for each step: the time outside any phase, and then in each name.

    A last column that has no name is for all further phases.
    """

    steps: np.ndarray
    seconds: np.ndarray
    names: list[str]


class GroupTimes(NamedTuple):
    group: str
    lanes: int
    rows: list[PhaseRow]
    outside_share: float | None


class Timeline:
    """Time is in seconds from the first span, without the pauses between attempts.

    A group is the main threads of the ranks, or those of the processes that are called alike, or
    their other threads. Any thread may call any method.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._index, self._lock = run, Index(), threading.Lock()
        self._shifts: dict[int, float] = {}
        self.attempt_starts: dict[int, float] = {}
        self.groups: list[str] = []
        self.length = 0.0
        self.laid_out = False

    def refreshed(self) -> Self:
        """Read what is new."""
        with self._lock:
            parts = self._run.parts("phases")
            if not self._index.update(parts):
                self._index = Index()
                self._index.update(parts)
            tracks = self._index.tracks
            tracks.sort(key=lambda track: _in_order(track.lane))
            clock, starts = 0.0, {}
            for attempt in sorted({track.attempt for track in tracks}):
                own = [track for track in tracks if track.attempt == attempt]
                starts[attempt], self._shifts[attempt] = clock, clock - min(t.start for t in own)
                clock = max(track.end for track in own) + self._shifts[attempt]
            self.attempt_starts, self.length, self.laid_out = starts, clock, self._index.laid_out
            self.groups = list(dict.fromkeys(track.lane.group for track in tracks))
        return self

    def excerpt(self, stretch: Stretch, most: int, *, outline: bool = False) -> Excerpt:
        """What lies in ``stretch``. Of more than about ``most`` spans it keeps the longest.

        With ``outline``, as many again stand for the rest of the run.
        """
        with self._lock:
            index, (lanes, total) = self._index, self._spans(stretch, most)
            for lane, spans in self._spans((0, self.length), most)[0].items() if outline else ():
                rest = spans.take((spans.end < stretch[0]) | (spans.start > stretch[1]))
                lanes[lane] = Spans.joined([rest, lanes[lane]]) if lane in lanes else rest
            if outline:
                total = sum(s.spans.size for track in index.tracks for s in track.strips.values())
            lanes = {lane: lanes[lane] for lane in sorted(lanes, key=_in_order)}
            is_thinned = total > sum(spans.size for spans in lanes.values())
            names = list(index.names)
            return Excerpt(lanes, is_thinned, names, index.name_numbers(), index.depths())

    def stretch_of(self, step: int) -> Stretch | None:
        """When the first group that has this step was at it, up to the start of the next."""
        with self._lock:
            for group in self.groups:
                found = [
                    (
                        tally.start[row] + shift,
                        tally.start[row : row + 2].max(initial=tally.end[row]) + shift,
                    )
                    for tally, shift in self._tallies(group)
                    if (row := tally.row_of(step)) is not None
                ]
                if found:
                    return float(found[0][0]), float(found[-1][1])
            return None

    def step_spans(self, stretch: Stretch, most: int) -> Spans:
        """The first group's steps, each up to the next. Of more than ``most``, every n-th."""
        pieces = []
        with self._lock:
            for tally, shift in self._tallies(self.groups[0]) if self.groups else ():
                following = np.append(tally.start[1:], -np.inf)
                end = np.where(following > tally.start, following, tally.end)
                spans = Spans(tally.start, end, tally.steps, np.zeros(len(end), np.int32))
                inside = (end > stretch[0] - shift) & (tally.start < stretch[1] - shift)
                pieces.append(spans.take(inside & (tally.steps != NO_STEP)).moved(shift))
        steps = Spans.joined(pieces)
        return steps.take(slice(None, None, max(1, math.ceil(steps.size / most))))

    def steps(self) -> np.ndarray:
        """Those in which the first group has a phase."""
        return self.shares(self.groups[0]).steps if self.groups else np.empty(0, np.int64)

    def shares(self, group: str) -> Shares:
        """The seconds are summed over the group's lanes, and each moment counts once."""
        with self._lock:
            tallies = [tally for tally, _ in self._tallies(group)]
            total = Tally(*map(np.copy, tallies[0])) if tallies else Tally.empty()
            for tally in tallies[1:]:
                total = total.plus(tally)
            first = int(total.steps.searchsorted(NO_STEP, "right"))
            names = list(self._index.names)[: min(MOST_NAMES, total.seconds.shape[1] - 1)]
            return Shares(total.steps[first:], total.seconds[first:], names)

    def times(self, step: int | None = None) -> list[GroupTimes]:
        """Each group's phases, in the whole run or in one step."""
        with self._lock:
            found = (self._times(group, step) for group in self.groups)
            return [times for times in found if times.rows]

    def _spans(self, stretch: Stretch, most: int) -> tuple[dict[Lane, Spans], int]:
        """Each lane of the attempts in ``stretch``, and the number of spans before thinning."""
        strips = []
        for track in self._index.tracks:
            low = max(stretch[0], self.attempt_starts[track.attempt] - JITTER_S)
            high = min(stretch[1], self._end_of(track.attempt) + JITTER_S)
            if low <= high:
                strips += [(track, strip, low, high) for strip in track.strips.values()]
        width = sum(high - low for *_, low, high in strips)
        lanes, total = dict[Lane, list[Spans]](), 0
        for track, strip, low, high in strips:
            part = (high - low) / width if width else 1 / len(strips)
            quota, shift = (
                min(_MOST_IN_A_STRIP, math.ceil(most * part)),
                self._shifts[track.attempt],
            )
            spans, count = strip.within(low - shift, high - shift, max(1, quota))
            lanes.setdefault(track.lane, []).append(spans.moved(shift))
            total += count
        return {lane: Spans.joined(pieces) for lane, pieces in lanes.items()}, total

    def _times(self, group: str, step: int | None) -> GroupTimes:
        index, whole, outside = self._index, 0.0, 0.0
        tracks = [track for track in index.tracks if track.lane.group == group]
        totals = index.totals[group] if step is None else Totals()
        for attempt in self.attempt_starts:
            tally = index.tallies.get((group, attempt), Tally.empty())
            if (rows := slice(None) if step is None else tally.row_of(step)) is None:
                continue
            whole += float(tally.seconds[rows].sum())
            outside += float(tally.seconds[rows, 0].sum())
            for track in tracks if step is not None else ():
                if track.attempt == attempt:
                    spans = track.within(float(tally.start[rows]), float(tally.end[rows]))
                    totals.add(spans.take(spans.step == step), track.lane.label())
        lanes = len({track.lane.label() for track in tracks})
        share = max(0.0, outside / whole) if whole else None
        return GroupTimes(group, lanes, totals.rows(list(index.phases), whole), share)

    def _tallies(self, group: str) -> list[tuple[Tally, float]]:
        keys = [(group, attempt) for attempt in self.attempt_starts]
        tallies = self._index.tallies
        return [(tallies[key], self._shifts[key[1]]) for key in keys if key in tallies]

    def _end_of(self, attempt: int) -> float:
        later = (start for number, start in self.attempt_starts.items() if number > attempt)
        return next(later, self.length)


def _in_order(lane: Lane) -> tuple[object, ...]:
    """The ranks first, with 2 before 10."""
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), lane.process)
    return lane.role != TRAINER, padded, lane.twin, lane.host, lane.thread
