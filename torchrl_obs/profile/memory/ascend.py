"""Ascend's operator memory, with the call stacks from the trace beside it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from torchrl_obs.profile.events import Trace
from torchrl_obs.profile.identity import (
    ASCEND_OUTPUT,
    ascend_capture,
    ascend_identity,
    ascend_info,
    read_object,
)
from torchrl_obs.profile.memory import operator_csv as csv
from torchrl_obs.profile.memory.records import KB, MB, Allocations, MemoryCapture, Texts
from torchrl_obs.profile.memory.running import Nesting, Spans
from torchrl_obs.profile.problems import ProfileError, describe
from torchrl_obs.profile.registry import check, parser
from torchrl_obs.recording.layout import RecordingError

FORMAT = "Ascend operator memory"
TRACE_NAME = "trace_view.json"

_CSV = Path(ASCEND_OUTPUT, "operator_memory.csv")
# The rows of CANN's graph engine, whose totals are those of its own allocator.
_CANN_PREFIX = "cann::"
# Operators hand their work to a queue, so an allocation may trail the end of its own.
_GRACE_US = 100


class _Arguments(msgspec.Struct, gc=False):
    stack: str | None = msgspec.field(name="Call stack", default=None)


class _Event(msgspec.Struct, gc=False):
    name: str = ""
    cat: str | None = None
    ts: float = math.nan
    dur: float | None = None
    args: _Arguments | None = None


def is_operator_memory(path: Path) -> bool:
    return path.name == _CSV.name


def _is_capture(path: Path) -> bool:
    """Its operator memory, or the info file of one that has none, so that it is not passed over."""
    is_info = path.name.startswith("profiler_info") and path.parent == ascend_capture(path)
    return is_operator_memory(path) or (is_info and not (path.parent / _CSV).exists())


@check(FORMAT, is_operator_memory)
def check_operator_memory(path: Path) -> Iterator[str]:
    """The trace beside it has a check of its own."""
    problems: list[str] = []
    try:
        csv.read_columns(path, problems)
    except RecordingError as error:
        problems.append(describe(error))
    yield from problems
    capture = _capture_of(path)
    if not (capture / "profiler_metadata.json").exists():
        yield "Its capture has no profiler_metadata.json."
    ascend_identity(capture)
    if "rank_id" not in read_object(info := ascend_info(capture)[0]):
        yield f"{info.name} has no rank_id."


@parser("memory", FORMAT, _is_capture)
def read_operator_memory(path: Path) -> MemoryCapture:
    if not is_operator_memory(path):
        is_raw = not (path.parent / ASCEND_OUTPUT).exists()
        cure = "Run `torchrl-obs profile preprocess`" if is_raw else "Set profile_memory=True"
        raise ProfileError(f"Its capture has no {_CSV}. {cure}.")
    role, rank = ascend_identity(_capture_of(path))
    problems: list[str] = []
    name, device, numbers = csv.read_columns(path, problems)
    size, start = numbers[csv.SIZE] * KB, numbers[csv.START]
    # A row with no start is the release of a block from before the capture.
    is_release = np.isnan(start)
    start, size = (
        np.where(is_release, numbers[csv.END], start),
        np.where(is_release, -abs(size), size),
    )
    stack, notes = _call_stacks(path.with_name(TRACE_NAME), name, start, problems)

    def total(at_start: str, at_end: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        after_release = numbers[at_end][rows] * MB
        own = numbers[at_start][rows] * MB
        return np.where(np.isnan(own) & (size[rows] < 0), after_release, own), after_release

    is_cann = np.array([text.startswith(_CANN_PREFIX) for text in name.values])[name.codes]
    pools, devices = 2 * device.codes + is_cann, []
    for pool in np.unique(pools).tolist():
        rows = np.flatnonzero(pools == pool)
        rows = rows[start[rows].argsort(kind="stable")]
        allocated, allocated_at_end = total(csv.ALLOCATED, csv.ALLOCATED_AT_END, rows)
        reserved, reserved_at_end = total(csv.RESERVED, csv.RESERVED_AT_END, rows)
        devices.append(
            Allocations(
                role,
                rank,
                device.values[pool // 2],
                base_us=0,
                name=name.take(rows),
                stack=stack.take(rows),
                size=size[rows],
                start=start[rows],
                duration=numbers[csv.DURATION][rows],
                allocated=allocated,
                reserved=reserved,
                active=numbers[csv.ACTIVE][rows] * MB,
                allocated_at_end=allocated_at_end,
                reserved_at_end=reserved_at_end,
                pool="CANN" if pool % 2 else "",
            )
        )
    return MemoryCapture(devices, notes, tuple(dict.fromkeys(problems)))


def _capture_of(path: Path) -> Path:
    if (capture := ascend_capture(path)) is None:
        raise ProfileError("It is in no *_ascend_pt folder, which gives its role and rank.")
    return capture


def _call_stacks(
    trace: Path, name: Texts, time: np.ndarray, problems: list[str]
) -> tuple[Texts, tuple[str, ...]]:
    """For each row, the stack of the latest operator of its name that was running, or just had."""
    stacks: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})
    codes = np.zeros(len(time), np.int32)
    try:
        operators = _operators(trace, name.values, stacks)
    except (ProfileError, OSError) as error:
        problems.append(f"Its call stacks are left out. {TRACE_NAME}: {describe(error)}")
        return Texts(codes, [""]), ()
    if len(stacks) == 1:
        return Texts(codes, [""]), ("For call stacks, profile with with_stack=True.",)
    by_name = name.codes.argsort(kind="stable")
    edges = np.searchsorted(name.codes[by_name], np.arange(1, len(name.values)))
    for text, rows in zip(name.values, np.split(by_name, edges), strict=True):
        nesting = Nesting(operators[text])
        running, latest = nesting.innermost(time[rows]), nesting.latest(time[rows], _GRACE_US)
        codes[rows] = np.append(nesting.label, 0)[np.where(running >= 0, running, latest)]
    notes = ("An allocation has no call stack if no operator of its name ran at about that time.",)
    return Texts(codes, list(stacks)), () if codes.all() else notes


def _operators(trace: Path, names: list[str], stacks: defaultdict[str, int]) -> dict[str, Spans]:
    operators = {name: Spans() for name in names}
    for events in Trace(trace).batches(_Event):
        for event in events:
            if (
                event.cat == "cpu_op"
                and (spans := operators.get(event.name)) is not None
                and (stack := event.args and event.args.stack)
                and event.ts + (duration := event.dur or 0) >= 0
            ):
                spans.add(event.ts, duration, stacks[stack])
    return operators
