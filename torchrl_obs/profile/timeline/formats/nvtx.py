"""What ``nsys export --type jsonlines`` writes."""

import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from torchrl_obs.profile.events import lines
from torchrl_obs.profile.files import head
from torchrl_obs.profile.identity import as_rank
from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.profile.registry import check, parser
from torchrl_obs.profile.timeline.activity import COMMUNICATION_KERNEL, Activity, measure
from torchrl_obs.profile.timeline.capture import Capture, Operators
from torchrl_obs.profile.timeline.columns import check_times
from torchrl_obs.profile.timeline.intervals import Spans

FORMAT = "NVTX"
_PUSH_POP, _START_END = 59, 60
_NAME = re.compile(r"worker_process_([0-9]+)\.[^.]+\.jsonl(\.gz)?", re.IGNORECASE)
_TABLES = re.compile(rb'"table"\s*:\s*"(StringIds|ANALYSIS_DETAILS|NVTX_EVENTS|META_DATA_CAPTURE)"')
_RANK = re.compile(r"""RANK=(["']?)([0-9]+)\1""", re.IGNORECASE)


class _Line(msgspec.Struct, gc=False, rename="camel"):
    """Tables differ in what they put under one name, so some fields take any value."""

    table: str = ""
    id: Any = None
    name: Any = None
    value: Any = None
    start_time: int | None = None
    event_type: int | None = None
    start: int | None = None
    end: int | None = None
    text: Any = None
    text_id: int | None = None
    short_name: Any = None


class _Tables:
    """The lines come in any order, so nothing is looked up until all are read."""

    def __init__(self, path: Path) -> None:
        self.strings: dict[int | None, str] = {}
        self.origin: int | None = None
        self.rank: int | None = None
        self.ranges: list[_Line] = []
        self.kernels = array("q")
        for batch in lines(path, _Line):
            for line in batch:
                self._add(line)

    def _add(self, line: _Line) -> None:
        if line.table == "CUPTI_ACTIVITY_KIND_KERNEL" and (times := _times(line)):
            self.kernels.extend((int(line.short_name or 0), *times))
        elif line.table == "StringIds":
            self.strings[int(line.id)] = str(line.value)
        elif line.table == "NVTX_EVENTS" and line.event_type in (_PUSH_POP, _START_END):
            self.ranges.append(line)
        elif line.table == "ANALYSIS_DETAILS" and line.start_time is not None:
            self.origin = line.start_time
        elif line.table == "META_DATA_CAPTURE" and "ENVIRONMENT_VARIABLE" in str(line.name):
            named = _RANK.fullmatch(str(line.value).strip())
            self.rank = as_rank(named[2]) if named else self.rank


def is_nvtx(path: Path) -> bool:
    is_lines = path.name.lower().endswith((".jsonl", ".jsonl.gz"))
    return is_lines and bool(_NAME.fullmatch(path.name) or _TABLES.search(head(path)))


@parser("timeline", FORMAT, is_nvtx)
def parse(path: Path) -> list[Capture]:
    tables = _Tables(path)
    if tables.origin is None:
        raise ProfileError("It has no startTime in ANALYSIS_DETAILS.")
    if tables.rank is None:
        raise ProfileError("It has no RANK among its environment variables.")
    ranges, faults = _ranges(tables, tables.origin)
    if not ranges:
        raise ProfileError(f"No range can be read: {faults[0]}." if faults else "It has no range.")
    named = _NAME.fullmatch(path.name)
    captures = _captures(ranges, tables.rank, named[1] if named else path.name.partition(".")[0])
    _measure(captures, _kernels(tables, tables.origin))
    if faults:
        count = f"{len(faults)} of its {len(tables.ranges)} ranges"
        captures[0].left_out = f"{count} cannot be read: {faults[0]}."
    return captures


@check(FORMAT, is_nvtx)
def check_export(path: Path) -> Iterator[str]:
    if left_out := parse(path)[0].left_out:
        yield left_out


def _times(line: _Line) -> tuple[int, int] | None:
    if line.start is None or line.end is None or line.end < line.start:
        return None
    return line.start, line.end


def _ranges(tables: _Tables, origin: int) -> tuple[list[tuple[int, int, str, bool]], list[str]]:
    """Start, end, name and whether it was pushed, outer ones first. And why others are left out."""
    ranges, faults = [], []
    for line in tables.ranges:
        name = tables.strings.get(line.text_id, line.text)
        if name is None:
            has_id = line.text_id is not None
            faults.append(f"textId {line.text_id} has no string" if has_id else "one has no text")
        elif not (times := _times(line)):
            faults.append(f"{name!r:.80} has no start, or no end after it")
        else:
            start, end = origin + times[0], origin + times[1]
            check_times(start, end)
            ranges.append((start, end, str(name), line.event_type == _PUSH_POP))
    return sorted(ranges, key=lambda span: (span[0], -span[1], span[3])), faults


def _captures(ranges: list[tuple[int, int, str, bool]], rank: int, process: str) -> list[Capture]:
    """One for each name. Libraries push thousands of ranges, which stay in the one around them."""
    captures: dict[str, Capture] = {}
    outer, outer_end = "", -1
    for start, end, name, is_pushed in ranges:
        if is_pushed and end <= outer_end:
            captures[outer].inner_events.append((name, start, end))
            continue
        captures.setdefault(name, Capture(name, rank, [], process)).intervals.append((start, end))
        if end > outer_end:
            outer, outer_end = name, end
    return list(captures.values())


def _kernels(tables: _Tables, origin: int) -> Spans:
    string, start, end = np.asarray(tables.kernels).reshape(-1, 3).T
    used, name = np.unique(string, return_inverse=True)
    names = [tables.strings.get(number, f"kernel {number}") for number in used.tolist()]
    return Spans(names, name, start + origin, end + origin).take(np.argsort(start, kind="stable"))


def _measure(captures: list[Capture], kernels: Spans) -> None:
    transfers = np.array([bool(COMMUNICATION_KERNEL.search(name)) for name in kernels.names], bool)
    is_transfer = transfers[kernels.name]
    activity = Activity(kernels.take(~is_transfer).coverage(), kernels.take(is_transfer).coverage())
    for capture in captures:
        measure(capture, activity, Spans.of(capture.inner_events))
        bounds = np.searchsorted(kernels.start, capture.intervals)
        own = kernels.take(np.unique(np.concatenate([np.arange(*pair) for pair in bounds])))
        used, name = np.unique(own.name, return_inverse=True)
        time = np.bincount(name, own.end - own.start)
        totals = np.stack([np.bincount(name), time, time], axis=1).astype(np.int64)
        names = [kernels.names[place] for place in used]
        capture.operators = Operators(names, ["kernel"] * len(names), totals)
