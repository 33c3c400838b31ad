"""The page and the picture of ``profile memory``."""

from typing import Any, BinaryIO

import numpy as np

from torchrl_obs.formats import size
from torchrl_obs.profile.memory.parts import BEFORE, parts_of
from torchrl_obs.profile.memory.profile import Device, MemoryProfile
from torchrl_obs.profile.registry import view
from torchrl_obs.web.figures import Bars, Curve, Figure, Lines, Mark
from torchrl_obs.web.profile.writing import write_page, write_picture

HEADING = "Memory"
MAX_PAGE_DEVICES, MAX_PICTURE_DEVICES, MAX_BARS = 32, 4, 2048
MAX_HOLDERS = 15
_BUCKETS = 1500
_MAX_FAILURES = 5


@view("memory", ".html")
def write_html(profile: MemoryProfile, file: BinaryIO) -> None:
    fullest = profile.fullest()
    values = {
        "overview": _overview(profile),
        "devices": [_section(*pair) for pair in enumerate(fullest[:MAX_PAGE_DEVICES])],
    }
    write_page(file, "memory", HEADING, profile, _notes(profile, MAX_PAGE_DEVICES), values)


@view("memory", ".png")
def write_png(profile: MemoryProfile, file: BinaryIO) -> None:
    figures: list[Figure] = _overview(profile)
    for device in profile.fullest()[:MAX_PICTURE_DEVICES]:
        figures += [_over_time(device), _live(device)]
    write_picture(file, HEADING, profile, _notes(profile, MAX_PICTURE_DEVICES), figures)


def steps_of(name: str, time: np.ndarray, total: np.ndarray, buckets: int = _BUCKETS) -> Curve:
    """The lowest, the highest and the last total of each stretch of time.

    The last holds until the next event, so without it a peak would seem to last through a pause.

    >>> steps_of("", np.array([0, 1, 2, 3, 4, 90]), np.array([2, 1, 3, 9, 4, 4]), 2).y.tolist()
    [2, 1, 9, 4, 4]
    """
    if len(time) > 2 * buckets:
        firsts = np.unique(np.searchsorted(time, np.linspace(0, time[-1], buckets, endpoint=False)))
        kept = [0]
        for first, part in zip(firsts.tolist(), np.split(total, firsts[1:]), strict=True):
            kept += [first + part.argmin(), first + part.argmax(), first + len(part) - 1]
        time, total = time[np.unique(kept)], total[np.unique(kept)]
    changes = np.append(True, total[1:] != total[:-1])
    changes[-1] = True
    return Curve(name, time[changes], total[changes])


def _notes(profile: MemoryProfile, shown: int) -> list[str]:
    if (count := len(profile.devices)) <= shown:
        return profile.notes
    note = (
        f"The {shown} fullest of {count:,} are drawn over time. For others, use --role and --rank."
    )
    return [note, *profile.notes]


def _overview(profile: MemoryProfile) -> list[Figure]:
    if len(profile.devices) == 1:
        return []
    chosen = {device.label for device in profile.fullest()[:MAX_BARS]}
    devices = [device for device in profile.devices if device.label in chosen]
    parts = []
    for usage in (device.usage for device in devices):
        older = usage.parts_of_peak()[0]
        parts.append((older, usage.peak - older, max(0, (usage.peak_reserved or 0) - usage.peak)))
    return [
        Bars(
            title="Peak of each device",
            unit="B",
            labels=[device.label for device in devices],
            names=[BEFORE, "allocated during it", "reserved beyond that"],
            values=np.array(parts).T,
            colors=[4, 0, -1],
        )
    ]


def _over_time(device: Device, axis: str | None = None) -> Lines:
    usage, rows = device.usage, device.usage.allocations
    curves = [steps_of("allocated", usage.time, usage.allocated)]
    if usage.reserved is not None:
        curves.append(steps_of("reserved", usage.time, usage.reserved))
    marks = [Mark(usage.peak_time, f"peak {size(usage.peak)}")]
    for time_us, wanted in rows.failures[:_MAX_FAILURES]:
        seconds = (time_us - rows.start.min()) / 1e6
        marks.append(Mark(seconds, f"out of memory for {size(wanted)}", "critical"))
    return Lines(
        title=f"Over time: {device.label}",
        unit="B",
        x_label="seconds",
        curves=curves,
        axis=axis,
        stepped=True,
        marks=marks,
    )


def _section(place: int, device: Device) -> dict[str, Any]:
    return {
        "label": device.label,
        "file": device.file,
        "usage": device.usage,
        "figure": _over_time(device, axis=f"time{place}"),
        "parts": parts_of(device.usage, MAX_HOLDERS),
    }


def _live(device: Device) -> Bars:
    parts = parts_of(device.usage, 8)
    return Bars(
        title=f"Live at the peak: {device.label}",
        unit="B",
        labels=[f"{part.name}  {part.frame}".strip() for part in parts],
        names=["live"],
        values=np.array([[part.size for part in parts]]),
    )
