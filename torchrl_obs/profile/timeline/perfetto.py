"""Merge traces into one for Perfetto, a batch of events at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import count
from typing import Any, BinaryIO

import msgspec

from torchrl_obs.profile.events import Trace
from torchrl_obs.profile.identity import MERGED_KEY
from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.profile.reading import Parsed
from torchrl_obs.profile.timeline.capture import Capture
from torchrl_obs.profile.timeline.formats import mstx, torch_profiler
from torchrl_obs.profile.timeline.timeline import Timeline
from torchrl_obs.text import printable

_Id = int | str | None
_ABSENT = msgspec.Raw()


class _Event(msgspec.Struct, gc=False, omit_defaults=True):
    """The fields of Chrome's trace format that Perfetto reads."""

    ph: str = ""
    name: Any = None
    cat: Any = None
    pid: _Id = None
    tid: _Id = None
    ts: Decimal | None = None
    dur: Decimal | None = None
    id: _Id = None
    bind_id: _Id = None
    id2: Any = None
    scope: Any = None
    bp: Any = None
    s: Any = None
    flow_in: Any = None
    flow_out: Any = None
    args: msgspec.Raw = _ABSENT


def write_perfetto(
    timeline: Timeline, file: BinaryIO, track: Callable[[Sequence[Any]], Iterable[Any]] = iter
) -> None:
    """Write every event as one trace in Chrome's JSON format, on the timeline's clock.

    Args:
        track: Wraps the list of files, to show progress.
    """
    encoder = msgspec.json.Encoder(decimal_format="number")
    tracks, ids = _Tracks(), count(1)
    # Ascend's host events precede its summary event, and Perfetto drops a negative time.
    pairs = list(zip(timeline.captures, timeline.clock.zeros, strict=True))
    lead = max(zero - (capture.earliest or capture.start) for capture, zero in pairs)
    zeros = (zero - lead for _, zero in pairs)
    file.write(f'{{"{MERGED_KEY}":true,"displayTimeUnit":"ms","traceEvents":[\n'.encode())
    for source in track(timeline.files):
        # Every trace numbers its flows from the same start.
        flows: defaultdict[_Id, int] = defaultdict(ids.__next__)
        for capture in source.value:
            for batch in _events(source, capture, next(zeros)):
                kept = [event for event in batch if tracks.place(event, capture)]
                for event in kept:
                    event.id = None if event.id is None else flows[event.id]
                    event.bind_id = None if event.bind_id is None else flows[event.bind_id]
                if kept:
                    file.write(encoder.encode(kept)[1:-1] + b",\n")
    file.write(encoder.encode(list(tracks.names(list(timeline.lanes))))[1:] + b"}\n")


def _events(source: Parsed, capture: Capture, zero: int) -> Iterator[list[_Event]]:
    """With ``ts`` in microseconds after ``zero``."""
    if source.format not in (torch_profiler.FORMAT, mstx.FORMAT):
        own = [(capture.name or capture.role, *interval) for interval in capture.intervals]
        yield [
            _Event("X", name, None, capture.process, 0, _us(start - zero), _us(end - start))
            for name, start, end in own + capture.inner_events
        ]
        return
    shift = _us(capture.origin - zero)
    try:
        for batch in Trace(source.path).batches(_Event):
            for event in batch:
                is_timed = event.ph != "M" and event.ts is not None and event.ts.is_finite()
                event.ts = (event.ts or 0) + shift if is_timed else None
            yield batch
    except ProfileError as error:
        raise ProfileError(f"{source.path} cannot be merged. {error}") from None


def _us(nanoseconds: int) -> Decimal:
    return Decimal(nanoseconds).scaleb(-3)


class _Tracks:
    """Numbers for processes and threads. Hosts reuse pids, and traces have names for some."""

    def __init__(self) -> None:
        self._pids: defaultdict[tuple[str, int, _Id], int] = defaultdict(count(1).__next__)
        self._tids: defaultdict[tuple[int, _Id], int] = defaultdict(count(1 << 20).__next__)
        self._process_names: dict[int, str] = {}
        self._named_threads: set[int] = set()

    def place(self, event: _Event, capture: Capture) -> bool:
        """Renumber ``event``. False if one of :meth:`names` replaces it."""
        event.pid = pid = self._pids[capture.role, capture.rank, event.pid]
        if event.ph == "M" and str(event.name).startswith("process_"):
            if event.name == "process_name":
                args = msgspec.json.decode(event.args or b"null")
                self._process_names[pid] = str(args.get("name")) if isinstance(args, dict) else ""
            return str(event.name) == "process_labels"
        event.tid = tid = self._tids[pid, event.tid]
        if event.ph == "M" and event.name == "thread_name":
            self._named_threads.add(tid)
        return True

    def names(self, lanes: list[tuple[str, int]]) -> Iterator[dict[str, Any]]:
        order = {lane: place for place, lane in enumerate(lanes)}
        for (role, rank, original), pid in self._pids.items():
            name = f"{role} rank {rank}: {self._process_names.get(pid) or original}"
            yield _metadata("process_name", pid, 0, name=printable(name))
            yield _metadata("process_sort_index", pid, 0, sort_index=order[role, rank])
        for (pid, original), tid in self._tids.items():
            if tid not in self._named_threads:
                yield _metadata("thread_name", pid, tid, name=str(original))


def _metadata(kind: str, pid: int, tid: int, **args: object) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args}
