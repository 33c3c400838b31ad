"""A run's spans in memory, by thread. Only what is new is read and counted."""

import dataclasses
import itertools
import math
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchrl_obs.recording.arrays import as_arrow, as_numpy, is_valid
from torchrl_obs.recording.layout import JOINED_PREFIX
from torchrl_obs.run.phase_times import Phase
from torchrl_obs.run.storage.parts import Part
from torchrl_obs.run.timeline.shares import Tally, tally
from torchrl_obs.run.timeline.spans import NO_STEP, Spans, groups, laid_out
from torchrl_obs.run.timeline.strip import Strip
from torchrl_obs.run.timeline.totals import Totals

TRAINER = "trainer"
OTHER_THREADS = "other threads"
_MAIN_THREAD = "MainThread"
_MOST_THREADS = 8
_COLUMNS = [*Phase._fields, "thread", "start", "duration_s"]
_NUMBERED = re.compile(r"(.+?)[-_ ]?\d+")


class Lane(NamedTuple):
    """``thread`` is empty for the main one. ``twin`` tells apart processes of one name."""

    role: str
    process: str
    host: str
    twin: int
    thread: str

    @property
    def group(self) -> str:
        """Lanes that do the same work side by side."""
        return f"{self.role}, {OTHER_THREADS}" if self.thread else self.role

    def label(self, with_host: bool = False) -> str:
        process = f"{self.process} ({self.twin + 1})" if self.twin else self.process
        return " · ".join(filter(None, [process, self.thread, self.host if with_host else ""]))


@dataclasses.dataclass
class Track:
    """One thread of one writer, with a strip for each depth."""

    lane: Lane
    attempt: int
    strips: dict[int, Strip] = dataclasses.field(default_factory=dict)
    start: float = math.inf
    end: float = -math.inf

    def within(self, low: float, high: float) -> Spans:
        return Spans.joined([strip.within(low, high)[0] for strip in self.strips.values()])

    def last_edge(self, moment: float) -> float:
        """``moment``, or if no span is open then, the end of the last one before."""
        ends = [strip.end_before(moment) for strip in self.strips.values()]
        return min(moment, max(ends, default=moment))


@dataclasses.dataclass
class _Writer:
    """``rows`` has the size of each part that has been read."""

    lane: Lane
    attempt: int
    parts: list[Part] = dataclasses.field(default_factory=list)
    rows: list[int] = dataclasses.field(default_factory=list)
    threads: dict[str, Track] = dataclasses.field(default_factory=dict)


class Index:
    """What is known of a run so far.

    Attributes:
        phases, names: The number of each, in the order of their first spans.
        tallies: By group and attempt.
        laid_out: Whether some spans have only a length, and were given a start.
    """

    def __init__(self) -> None:
        self.phases: dict[Phase, int] = {}
        self.names: dict[str, int] = {}
        self.tracks: list[Track] = []
        self.tallies: dict[tuple[str, int], Tally] = {}
        self.totals: dict[str, Totals] = {}
        self.laid_out = False
        self._writers: dict[int | str, _Writer] = {}

    def update(self, parts: list[Part]) -> bool:
        """False if more has changed than records being added. The index is then of no use."""
        runs = itertools.groupby(parts, lambda part: part.origin["writer"])
        by_writer = {name: list(own) for name, own in runs}
        return self._writers.keys() <= by_writer.keys() and all(
            self._update(self._writer(own[0]), own) for own in by_writer.values()
        )

    def depths(self) -> np.ndarray:
        return np.array([phase.depth for phase in self.phases], np.int32)

    def name_numbers(self) -> np.ndarray:
        return np.array([self.names[phase.name] for phase in self.phases], np.int32)

    def _writer(self, part: Part) -> _Writer:
        origin = part.origin
        if origin["writer"] not in self._writers:
            process, attempt = str(origin["process"]), int(origin["attempt"])
            if process != f"rank {origin['rank']}":
                role = match[1] if (match := _NUMBERED.fullmatch(process)) else process
            elif origin["rank"] or not str(origin["writer"]).startswith(JOINED_PREFIX):
                role = TRAINER
            else:
                role = process = "joined"
            others = [w.lane.process for w in self._writers.values() if w.attempt == attempt]
            lane = Lane(role, process, str(origin["host"]), others.count(process), "")
            self._writers[origin["writer"]] = _Writer(lane, attempt)
        return self._writers[origin["writer"]]

    def _update(self, writer: _Writer, parts: list[Part]) -> bool:
        if parts == writer.parts:
            return True
        if writer.parts and (self.laid_out or _view(parts[0]) != _view(writer.parts[0])):
            return False
        pairs = zip(parts, writer.parts, strict=False)
        same = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        tables = [part.read(_COLUMNS) for part in parts[same:]]
        # A journal keeps the order of its rows when it grows, and when it is sealed.
        seen, sizes = sum(writer.rows[same:]), list(map(len, tables))
        if sum(sizes) < seen:
            return False
        writer.parts, writer.rows[same:] = parts, sizes
        if sum(sizes) > seen:
            self._add(writer, pa.concat_tables(tables).slice(seen))
        return True

    def _add(self, writer: _Writer, table: pa.Table) -> None:
        seconds, has_start = as_numpy(table["duration_s"]), is_valid(table["start"])
        start = np.where(has_start, as_numpy(table["start"]), 0.0)
        step = np.where(is_valid(table["step"]), as_numpy(table["step"]), NO_STEP)
        spans = Spans(start, start + seconds, step, self._phase_numbers(table))
        sound = np.flatnonzero(np.isfinite(spans.end) & (seconds >= 0))
        spans = spans.take(sound)
        if not has_start.any():
            spans, self.laid_out = laid_out(spans, list(self.phases)), True
        codes, threads = _encoded(table["thread"])
        for code, rows in groups(codes[sound]):
            self._extend(self._track(writer, threads[code]), spans.take(rows))

    def _phase_numbers(self, table: pa.Table) -> np.ndarray:
        (name, names), (parent, parents) = _encoded(table["name"]), _encoded(table["parent"])
        depth = as_numpy(table["depth"])
        keys = (depth * len(parents) + parent) * len(names) + name
        codes, _ = _encoded(pa.chunked_array([as_arrow(keys)]))
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        numbers = []
        for row in firsts:
            phase = Phase(names[name[row]], parents[parent[row]], int(depth[row]))
            self.names.setdefault(phase.name, len(self.names))
            numbers.append(self.phases.setdefault(phase, len(self.phases)))
        return np.take(np.array(numbers, np.int32), codes)

    def _track(self, writer: _Writer, thread: str | None) -> Track:
        thread = "" if thread in (None, _MAIN_THREAD) else str(thread)
        if thread and thread not in writer.threads and len(writer.threads) >= _MOST_THREADS:
            thread = OTHER_THREADS
        if thread not in writer.threads:
            writer.threads[thread] = Track(writer.lane._replace(thread=thread), writer.attempt)
            self.tracks.append(writer.threads[thread])
        return writer.threads[thread]

    def _extend(self, track: Track, new: Spans) -> None:
        depths, names, key = self.depths(), self.name_numbers(), (track.lane.group, track.attempt)
        # A phase is recorded when it ends, so it may lie around moments that are counted already.
        old = track.within(track.last_edge(float(new.start.min())), math.inf)
        total = self.tallies.get(key, Tally.empty()).plus(tally(old, depths, names), -1)
        self.tallies[key] = total.plus(tally(Spans.joined([old, new]), depths, names))
        self.totals.setdefault(track.lane.group, Totals()).add(new, track.lane.label())
        for depth, rows in groups(depths[new.phase]):
            track.strips.setdefault(depth, Strip()).add(new.take(rows))
        track.start, track.end = min(track.start, new.start.min()), max(track.end, new.end.max())


def _view(part: Part) -> tuple[object, ...]:
    return part.origin, part.hidden_from


def _encoded(column: pa.ChunkedArray) -> tuple[np.ndarray, list[Any]]:
    """A number for each value, and the values, in the order in which they first come."""
    encoded = pc.dictionary_encode(column, "encode").combine_chunks()
    return as_numpy(
        pa.chunked_array([encoded.indices.cast(pa.int64())])
    ), encoded.dictionary.to_pylist()
