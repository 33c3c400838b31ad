"""What a parser of ``profile timeline`` returns."""

import sys
from typing import NamedTuple

import msgspec
import numpy as np

from torchrl_obs.profile.timeline.intervals import Spans


class Usage(NamedTuple):
    """Nanoseconds. ``waiting`` is the part of ``communication`` with no compute beside it."""

    compute: int
    communication: int
    waiting: int
    idle: int


class StageTime(NamedTuple):
    """Nanoseconds, over all ``calls`` of a stage in one capture."""

    calls: int
    duration: int
    waiting: int


class Operators(msgspec.Struct):
    """``totals`` has a row for each name: calls, self time and total time, in nanoseconds."""

    names: list[str]
    kinds: list[str]
    totals: np.ndarray

    def __post_init__(self) -> None:
        # Also runs on arrival from a worker. Every rank brings the same long names of kernels.
        self.names = list(map(sys.intern, self.names))


class Capture(msgspec.Struct):
    """What one rank did in one role. Only the first three fields are needed.

    Attributes:
        intervals: The start and end of each summary event, in nanoseconds. Those since the Unix
            epoch are taken to be on one clock.
        process: The summary events' ``tid``.
        name: Their name, if it is not the role.
        inner_events: More summary events, with names of their own, that lie within these.
        spans: What is drawn inside the intervals.
        span_count: How many there were, if ``spans`` holds only the longest.
        stages: By the name of an annotation.
        left_out: What of the file could not be read, if the rest could.
        origin: The time that the file's own events count from.
        earliest: The start of the first of them, if it precedes the intervals.
    """

    role: str
    rank: int
    intervals: list[tuple[int, int]]
    process: int | str = 0
    name: str | None = None
    inner_events: list[tuple[str, int, int]] = []
    spans: Spans | None = None
    span_count: int = 0
    usage: Usage | None = None
    stages: dict[str, StageTime] = {}
    operators: Operators | None = None
    left_out: str = ""
    origin: int = 0
    earliest: int | None = None

    @property
    def start(self) -> int:
        return min(start for start, _ in self.intervals)

    @property
    def end(self) -> int:
        return max(end for _, end in self.intervals)
