"""From the allocations on a device to its memory over time, its peak and what was live then."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchrl_obs.profile.memory.records import MB, Allocations

# A spreadsheet rounds the totals, and an allocator rounds sizes.
_ROUNDING = MB


class Holder(NamedTuple):
    """The blocks that one operator allocated from one call stack."""

    name: str
    stack: str
    size: float
    blocks: int


@dataclass(frozen=True)
class Usage:
    """The memory of one device in one capture, in bytes.

    Attributes:
        time: Seconds from the first event. Each total holds until the next.
        reserved: ``None`` for an allocator that reserves nothing.
        peak_at: The place in ``time`` where ``allocated`` is first at its highest.
        live: For each allocation, whether it was live at the peak.
        has_totals: If not, ``allocated`` is the sum of sizes from zero.
    """

    allocations: Allocations
    time: np.ndarray
    allocated: np.ndarray
    reserved: np.ndarray | None
    peak_at: int
    live: np.ndarray
    has_totals: bool

    @property
    def peak(self) -> float:
        return float(self.allocated[self.peak_at])

    @property
    def peak_time(self) -> float:
        return float(self.time[self.peak_at])

    @property
    def peak_reserved(self) -> float | None:
        return None if self.reserved is None else float(self.reserved.max())

    @property
    def before(self) -> float:
        """What was held when the capture began."""
        return float(self.allocated[0])

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.allocations.size > 0))

    @property
    def start_us(self) -> float:
        return self.allocations.base_us + float(self.allocations.start.min())

    def parts_of_peak(self) -> tuple[float, float, float]:
        """What was left from before the capture, what is live from it, and what no row explains."""
        listed = float(self.allocations.size[self.live].sum())
        rest = max(0.0, self.peak - listed)
        older = rest if rest < self.before + _ROUNDING else self.before
        return older, listed, rest - older

    def holders(self) -> list[Holder]:
        """What was live at the peak, the largest first."""
        name, stack = self.allocations.name, self.allocations.stack
        keys = name.codes[self.live].astype(np.int64) * len(stack.values) + stack.codes[self.live]
        distinct, which, blocks = np.unique(keys, return_inverse=True, return_counts=True)
        sizes = np.bincount(which, self.allocations.size[self.live])
        found = (
            Holder(name.values[key // len(stack.values)], stack.values[key % len(stack.values)], *n)
            for key, *n in zip(distinct.tolist(), sizes.tolist(), blocks.tolist(), strict=True)
        )
        return sorted(found, key=lambda holder: -holder.size)


def usage_of(rows: Allocations) -> Usage:
    freed = np.flatnonzero(~np.isnan(rows.duration) & (rows.size > 0))
    start = rows.start - rows.start.min()
    time = np.concatenate([start, start[freed] + rows.duration[freed]])
    keys = time if rows.order is None else np.concatenate([rows.order[0], rows.order[1][freed]])
    order = keys.argsort(kind="stable")

    def in_order(at_start: np.ndarray, at_end: np.ndarray) -> np.ndarray:
        return np.concatenate([at_start, at_end[freed]])[order]

    change = in_order(rows.size, -rows.size)
    totals = in_order(rows.allocated, rows.allocated_at_end)
    allocated = _filled(totals, change)
    reserved = _filled(in_order(rows.reserved, rows.reserved_at_end), np.zeros(len(order)))
    peak_at = int(allocated.argmax())
    has_happened = np.zeros(len(order), bool)
    has_happened[order[:peak_at]] = True
    live = has_happened[: len(start)] & (rows.size > 0)
    live[freed[has_happened[len(start) :]]] = False
    return Usage(
        rows,
        time=np.maximum.accumulate(np.append(0, time[order])) / 1e6,
        allocated=allocated,
        reserved=reserved if reserved.any() else None,
        peak_at=peak_at,
        live=live,
        has_totals=not np.isnan(totals).all(),
    )


def _filled(totals: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The total before all events and after each. A blank one follows from the last known one.

    >>> _filled(np.array([np.nan, 13, np.nan]), np.array([1, 2, -1])).tolist()
    [10.0, 11.0, 13.0, 12.0]
    """
    summed = np.append(0, change.cumsum())
    known = np.append(False, ~np.isnan(totals))
    if not known.any():
        return np.asarray(summed - summed.min())
    latest = np.maximum.accumulate(np.where(known, np.arange(len(known)), known.argmax()))
    return np.asarray(np.maximum(0, totals[latest - 1] + (summed - summed[latest])))
