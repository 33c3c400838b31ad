"""The ``[memory]`` events that Torch Profiler records with ``profile_memory=True``."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from torchrl_obs.profile.events import Trace
from torchrl_obs.profile.files import head
from torchrl_obs.profile.identity import is_torch_trace, torch_identity
from torchrl_obs.profile.memory.records import (
    FRAME_SEPARATOR,
    Allocations,
    MemoryCapture,
    OutOfMemory,
    Texts,
)
from torchrl_obs.profile.memory.running import Nesting, Spans
from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.profile.registry import check, parser

FORMAT = "Torch Profiler"
MAX_FRAMES = 200

# The values of c10::DeviceType.
_DEVICES = {0: "CPU", 1: "CUDA", 6: "HIP", 9: "XLA", 12: "XPU", 13: "MPS", 15: "HPU", 19: "MTIA"}
_DEVICES[20] = "PrivateUse1"
_PROFILES_MEMORY = re.compile(rb'"profile_memory":\s*1|"\[memory\]"')
_Thread = tuple[int | str, int | str]


class _Arguments(msgspec.Struct, gc=False):
    size: float = msgspec.field(name="Bytes", default=math.nan)
    address: int = msgspec.field(name="Addr", default=0)
    allocated: float = msgspec.field(name="Total Allocated", default=math.nan)
    reserved: float = msgspec.field(name="Total Reserved", default=math.nan)
    device_type: int = msgspec.field(name="Device Type", default=0)
    device_id: int = msgspec.field(name="Device Id", default=-1)


class _Event(msgspec.Struct, gc=False):
    name: str = ""
    cat: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: float = math.nan
    dur: float | None = None
    args: _Arguments | None = None


class _Contents:
    """What a trace has on memory. Threads and names are numbered as they come."""

    def __init__(self, trace: Trace) -> None:
        self.names: defaultdict[str, int] = defaultdict(count().__next__, {"": -1})
        self.threads: defaultdict[_Thread, int] = defaultdict(count().__next__)
        self.spans: dict[str, defaultdict[_Thread, Spans]] = {
            category: defaultdict(Spans)
            for category in ("cpu_op", "user_annotation", "python_function")
        }
        # For each device: time, size, allocated, reserved, thread and block of each event in turn.
        self.changes: defaultdict[tuple[int, int], array[float]] = defaultdict(lambda: array("d"))
        self.failures: defaultdict[tuple[int, int], list[OutOfMemory]] = defaultdict(list)
        self._blocks: defaultdict[int, int] = defaultdict(count().__next__)
        for events in trace.batches(_Event):
            self._add(events)

    def _add(self, events: list[_Event]) -> None:
        names, spans = self.names, self.spans
        for event in events:
            if event.dur is not None:
                if (threads := spans.get(event.cat)) is not None and event.ts + event.dur >= 0:
                    threads[event.pid, event.tid].add(event.ts, event.dur, names[event.name])
            elif event.name in ("[memory]", "[OutOfMemory]"):
                self._add_change(event)

    def _add_change(self, event: _Event) -> None:
        if (args := event.args) is None or not math.isfinite(event.ts + args.size):
            raise ProfileError(f"A {event.name} event has no ts or no Bytes.")
        device = args.device_type, args.device_id
        if event.name == "[OutOfMemory]":
            self.failures[device].append(OutOfMemory(event.ts, args.size))
            args.size = 0  # Its totals are still a point of the curve.
        thread, block = self.threads[event.pid, event.tid], self._blocks[args.address]
        self.changes[device].extend(
            (event.ts, args.size, args.allocated, args.reserved, thread, block)
        )


def _has_memory(path: Path) -> bool:
    return is_torch_trace(path) and bool(_PROFILES_MEMORY.search(head(path)))


@check(FORMAT, _has_memory)
def check_memory_events(path: Path) -> Iterator[str]:
    _Contents(Trace(path))
    yield from ()


@parser("memory", FORMAT, is_torch_trace)
def read_memory_events(path: Path) -> MemoryCapture:
    contents = _Contents(trace := Trace(path))
    if not contents.changes:
        raise ProfileError("It has no memory events. Profile with profile_memory=True.")
    role, rank = torch_identity(path, trace.header)
    base_us = float(trace.header.get("baseTimeNanoseconds") or 0) / 1000
    devices = []
    for (kind, index), changes in sorted(contents.changes.items()):
        rows = np.asarray(changes).reshape(-1, 6)
        time, size, allocated, reserved, thread, block = rows[rows[:, 0].argsort(kind="stable")].T
        own, release = _pair(size, block)
        is_freed = release >= 0
        name, stack = _blame(contents, time[own], thread[own])
        label = _DEVICES.get(kind, f"Device type {kind}")
        devices.append(
            Allocations(
                role,
                rank,
                label if index < 0 else f"{label}:{index}",
                base_us,
                name,
                stack,
                size=size[own],
                start=time[own],
                duration=np.where(is_freed, time[release] - time[own], np.nan),
                allocated=allocated[own],
                reserved=reserved[own],
                active=np.full(len(own), np.nan),
                allocated_at_end=np.where(is_freed, allocated[release], np.nan),
                reserved_at_end=np.where(is_freed, reserved[release], np.nan),
                order=(own, release),
                failures=contents.failures[kind, index],
            )
        )
    if contents.spans["python_function"]:
        return MemoryCapture(devices)
    return MemoryCapture(devices, notes=("For call stacks, profile with with_stack=True.",))


def _pair(size: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The events that release no allocation of the capture, and for each its release or -1."""
    events = np.flatnonzero(size)
    events = events[block[events].argsort(kind="stable")]
    earlier, later = events[:-1], events[1:]
    is_pair = (block[earlier] == block[later]) & (size[earlier] > 0) & (size[later] < 0)
    release = np.full(len(size), -1)
    release[earlier[is_pair]] = later[is_pair]
    own = np.delete(np.arange(len(size)), later[is_pair])
    return own, release[own]


def _blame(contents: _Contents, time: np.ndarray, thread: np.ndarray) -> tuple[Texts, Texts]:
    """The operator, or else the annotation, and the Python frames that were running."""
    names = [*list(contents.names)[1:], ""]
    name, stack = np.full(len(time), len(names) - 1, np.int32), np.zeros(len(time), np.int32)
    stacks: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})
    for key, number in contents.threads.items():
        rows = np.flatnonzero(thread == number)
        for category in ("user_annotation", "cpu_op", "python_function"):
            if key not in contents.spans[category] or not len(rows):
                continue
            nesting = Nesting(contents.spans[category][key])
            found = nesting.innermost(time[rows])
            inside, found = rows[found >= 0], found[found >= 0]
            if category == "python_function":
                stack[inside] = _stacks(nesting, found, names, stacks)
            else:
                name[inside] = nesting.label[found]
    return Texts(name, names), Texts(stack, list(stacks))


def _stacks(
    nesting: Nesting, calls: np.ndarray, names: list[str], stacks: defaultdict[str, int]
) -> np.ndarray:
    """The number in ``stacks`` for each call. Each distinct chain of frames is spelled out once."""
    distinct, place = np.unique(calls, return_inverse=True)
    chain, chains = np.zeros(len(distinct), np.int64), [(0, 0)]
    unfinished, call = np.arange(len(distinct)), distinct
    for _ in range(MAX_FRAMES):
        longer, which = np.unique(
            chain[unfinished] * len(names) + nesting.label[call] % len(names), return_inverse=True
        )
        chain[unfinished] = len(chains) + which
        chains += [divmod(key, len(names)) for key in longer.tolist()]
        call = nesting.outer[call]
        unfinished, call = unfinished[call >= 0], call[call >= 0]
        if not len(call):
            break

    def spell(number: int) -> str:
        frames = []
        while number:
            number, label = chains[number]
            frames.append(names[label])
        return FRAME_SEPARATOR.join(reversed(frames))

    whole, which = np.unique(chain, return_inverse=True)
    return np.array([stacks[spell(number)] for number in whole.tolist()], np.int32)[which][place]
