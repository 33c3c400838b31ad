"""What a parser for ``profile memory`` returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

KB = 1024
MB = 1024 * KB
FRAME_SEPARATOR = ";\r\n"


class Texts(NamedTuple):
    """A column of strings that repeat: row ``i`` is ``values[codes[i]]``."""

    codes: np.ndarray
    values: list[str]

    def take(self, rows: np.ndarray) -> "Texts":
        return Texts(self.codes[rows], self.values)


class OutOfMemory(NamedTuple):
    time_us: float
    size: float


@dataclass
class Allocations:
    """The allocations of one capture on one device, with an entry in each array for each.

    Times are microseconds after ``base_us``, and sizes are bytes. NaN is unknown.

    Attributes:
        size: Negative for the release of a block from before the capture, and 0 for a failure.
        duration: NaN where it was never freed.
        stack: Frames from the innermost outwards, each followed by ``;\\r\\n`` but the last.
        allocated, reserved, active: The allocator's totals after the allocation.
        allocated_at_end, reserved_at_end: Its totals after the release.
        pool: Names an allocator with totals of its own beside the device's main one.
        order: Where times are too coarse, the places of allocation and release among all events.
    """

    role: str
    rank: int
    device: str
    base_us: float
    name: Texts
    stack: Texts
    size: np.ndarray
    start: np.ndarray
    duration: np.ndarray
    allocated: np.ndarray
    reserved: np.ndarray
    active: np.ndarray
    allocated_at_end: np.ndarray
    reserved_at_end: np.ndarray
    pool: str = ""
    order: tuple[np.ndarray, np.ndarray] | None = None
    failures: list[OutOfMemory] = field(default_factory=list)


class MemoryCapture(NamedTuple):
    """``notes`` are told beside the result, and ``problems`` are parts that were skipped."""

    devices: list[Allocations]
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


def frames(stack: str) -> list[str]:
    return [frame.strip() for frame in stack.split(FRAME_SEPARATOR) if frame.strip()]
