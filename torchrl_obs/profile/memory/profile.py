"""``MemoryProfile``: the memory of each device that was read, as arrays and as tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torchrl_obs.profile.memory.records import KB, MB, frames
from torchrl_obs.profile.memory.usage import Usage
from torchrl_obs.profile.problems import Problem
from torchrl_obs.text import printable

if TYPE_CHECKING:
    import pyarrow as pa


class Device(NamedTuple):
    """One device in one capture.

    Attributes:
        label: Its role, rank and name, and which capture it is if there are several.
        file: From the folder that was read.
    """

    label: str
    file: str
    usage: Usage

    def key(self) -> dict[str, Any]:
        rows = self.usage.allocations
        return {"role": printable(rows.role), "rank_id": rows.rank, "device_type": rows.device}

    def peak(self) -> dict[str, Any]:
        usage, reserved = self.usage, self.usage.peak_reserved
        return self.key() | {
            "label": self.label,
            "file": self.file,
            "peak_allocated_mb": usage.peak / MB,
            "peak_time_ms": usage.start_us / 1000 + usage.peak_time * 1000,
            "peak_reserved_mb": None if reserved is None else reserved / MB,
            "before_capture_mb": usage.before / MB,
            "live_from_capture_mb": usage.parts_of_peak()[1] / MB,
            "out_of_memory": len(usage.allocations.failures),
        }

    def live(self) -> Iterator[dict[str, Any]]:
        for name, stack, size, blocks in self.usage.holders():
            yield {"name": name, "size_kb": size / KB, "blocks": blocks, "call_stack": stack}


@dataclass(frozen=True)
class MemoryProfile:
    """Memory over time, for each role, rank, device and capture.

    Attributes:
        notes: What a reader of the figures should know.
        problems: The files, and the parts of files, that were skipped.
    """

    root: Path
    devices: list[Device]
    notes: list[str]
    problems: list[Problem]

    @cached_property
    def table(self) -> "pa.Table":
        """A row for each allocation, in the order of time on each device."""
        import pyarrow as pa

        return pa.concat_tables(map(_allocations, self.devices))

    @cached_property
    def peaks(self) -> "pa.Table":
        """A row for each device, with its peak."""
        import pyarrow as pa

        return pa.Table.from_pylist([device.peak() for device in self.devices])

    @cached_property
    def live(self) -> "pa.Table":
        """What was live at each device's peak, by operator and call stack, the largest first."""
        import pyarrow as pa

        return pa.Table.from_pylist(
            [d.key() | {"label": d.label} | row for d in self.devices for row in d.live()]
        )

    @cached_property
    def over_time(self) -> "pa.Table":
        """The totals of each device before its first event, and after each."""
        import pyarrow as pa

        return pa.concat_tables(map(_totals, self.devices))

    def analysis(self) -> dict[str, Any]:
        return {"peaks": [device.peak() | {"live": list(device.live())} for device in self.devices]}

    def fullest(self) -> list[Device]:
        """Those that ran out of memory first, then accelerators before hosts, each by its peak."""

        def urgency(device: Device) -> tuple[bool, bool, float]:
            rows = device.usage.allocations
            return not rows.failures, rows.device == "CPU", -device.usage.peak

        return sorted(self.devices, key=urgency)


def _allocations(device: Device) -> "pa.Table":
    import pyarrow as pa

    rows = device.usage.allocations
    tops = [next(iter(frames(stack)), "") for stack in rows.stack.values]
    table = _with_key(
        device,
        name=pa.array(rows.name.values).take(rows.name.codes),
        size_kb=rows.size / KB,
        start_time_ms=(rows.base_us + rows.start) / 1000,
        duration_ms=np.nan_to_num(rows.duration) / 1000,
        total_allocated_mb=np.nan_to_num(rows.allocated) / MB,
        total_reserved_mb=np.nan_to_num(rows.reserved) / MB,
        total_active_mb=np.nan_to_num(rows.active) / MB,
        # A stack may take kilobytes, and come a million times.
        call_stack=pa.DictionaryArray.from_arrays(rows.stack.codes, rows.stack.values),
        call_stack_top=pa.array(tops).take(rows.stack.codes),
        live_at_peak=device.usage.live,
    )
    return table.filter(rows.size != 0) if rows.failures else table


def _totals(device: Device) -> "pa.Table":
    import pyarrow as pa

    usage, count = device.usage, len(device.usage.time)
    return _with_key(
        device,
        label=pa.repeat(device.label, count),
        time_ms=usage.start_us / 1000 + usage.time * 1000,
        allocated_mb=usage.allocated / MB,
        reserved_mb=pa.nulls(count, "float64") if usage.reserved is None else usage.reserved / MB,
    )


def _with_key(device: Device, **columns: Any) -> "pa.Table":
    import pyarrow as pa

    count = len(next(iter(columns.values())))
    return pa.table({name: pa.repeat(key, count) for name, key in device.key().items()} | columns)
