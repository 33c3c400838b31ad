"""Memory in a terminal."""

from itertools import pairwise

import numpy as np

from torchrl_obs.cli.screen import Screen, Styled
from torchrl_obs.cli.views.cells import sparkline
from torchrl_obs.formats import duration, size
from torchrl_obs.profile.memory.parts import parts_of
from torchrl_obs.profile.memory.profile import Device, MemoryProfile
from torchrl_obs.profile.memory.usage import Usage

_DEVICES_SHOWN, _HOLDERS_SHOWN, _BARS = 16, 10, 60


def print_memory(screen: Screen, profile: MemoryProfile) -> None:
    devices = profile.fullest()
    shown = devices[:_DEVICES_SHOWN] if screen.width else devices
    screen.heading("Peak of each device")
    screen.table(
        ["~device", ">allocated", ">after", ">reserved", ">before capture"],
        [
            [
                label,
                size(usage.peak),
                duration(usage.peak_time),
                size(usage.peak_reserved) if usage.peak_reserved else None,
                size(usage.before) if usage.has_totals else None,
            ]
            for label, _, usage in shown
        ],
    )
    if len(shown) < len(devices):
        screen.note(f"And {len(devices) - len(shown):,} more, which --analysis lists.")
    for label, _, usage in shown:
        for failure in usage.allocations.failures[:1]:
            screen.line(Styled(f"{label} ran out of memory for {size(failure.size)}.", "bold red"))
    _print_device(screen, devices[0])
    for note in profile.notes:
        screen.note(note)


def _print_device(screen: Screen, device: Device) -> None:
    usage = device.usage
    if screen.width:
        screen.heading(f"Over {duration(usage.time[-1])}: {device.label}")
        lowest = float(usage.allocated.min())
        screen.line(sparkline(_highs(usage), lowest, usage.peak))
        screen.note(f"from {size(lowest)} to {size(usage.peak)}")
    screen.heading(f"Live at the peak: {device.label}")
    screen.table(
        [">size", ">blocks", "~operator", "~called from"],
        [
            [size(part.size), part.blocks, Styled(part.name, "dim" * part.is_rest), part.frame]
            for part in parts_of(usage, _HOLDERS_SHOWN)
        ],
    )


def _highs(usage: Usage) -> list[float]:
    """The highest total in each of some equal stretches of time."""
    edges = np.searchsorted(usage.time, np.linspace(0, usage.time[-1], _BARS + 1), "right")
    edges[0] = 1
    return [float(usage.allocated[first - 1 : last].max()) for first, last in pairwise(edges)]
