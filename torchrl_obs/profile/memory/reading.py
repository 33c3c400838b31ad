"""``read_memory``: from a folder of captures to the memory of each device."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Unpack

from torchrl_obs.profile.files import as_root, natural_order
from torchrl_obs.profile.memory import ascend, torch_trace  # noqa: F401  They register parsers.
from torchrl_obs.profile.memory.profile import Device, MemoryProfile
from torchrl_obs.profile.memory.records import MB, Allocations
from torchrl_obs.profile.memory.usage import usage_of
from torchrl_obs.profile.parallel import Where
from torchrl_obs.profile.problems import in_part, problem
from torchrl_obs.profile.reading import nothing_chosen, parse_folder
from torchrl_obs.profile.selection import Selection
from torchrl_obs.text import printable


def read_memory(
    folder: str | os.PathLike[str],
    *,
    ranks: int | Iterable[int] | None = None,
    roles: str | Iterable[str] | None = None,
    **where: Unpack[Where],
) -> MemoryProfile:
    """Read Ascend's operator memory and Torch Profiler's memory events in and below ``folder``.

    Args:
        ranks, roles: Read only these.
        where: ``workers`` or ``ray``, to say where the files are read.

    Raises:
        ProfileError: Nothing could be read.
    """
    root, selection = as_root(folder), Selection(ranks, roles)
    parsed, problems = parse_folder("memory", root, selection.may_have, **where)
    captures: defaultdict[str, list[tuple[str, Allocations]]] = defaultdict(list)
    notes: list[str] = []
    for path, _, capture in parsed:
        chosen = [rows for rows in capture.devices if selection.has(rows.role, rows.rank)]
        for rows in chosen:
            label = f"{rows.role} rank {rows.rank} {rows.device} {rows.pool}".rstrip()
            captures[printable(label)].append((printable(problem(root, path, "").path), rows))
        if chosen:
            notes += capture.notes
            problems += [in_part(root, path, text) for text in capture.problems]
    if not captures:
        raise nothing_chosen(root)
    devices = [
        device
        for label in sorted(captures, key=natural_order)
        for device in _numbered(label, captures[label])
    ]
    return MemoryProfile(root, devices, [*dict.fromkeys(notes), *_doubts(devices)], problems)


def _numbered(label: str, captures: list[tuple[str, Allocations]]) -> Iterator[Device]:
    usages = [(file, usage_of(rows)) for file, rows in captures]
    for number, (file, usage) in enumerate(sorted(usages, key=lambda pair: pair[1].start_us), 1):
        yield Device(f"{label}, capture {number}" if len(usages) > 1 else label, file, usage)


def _doubts(devices: list[Device]) -> Iterator[str]:
    if blank := [device for device in devices if not device.usage.has_totals]:
        yield (
            f"{_first_of(blank)} has no totals. Its curve is the sum of sizes, which misses what "
            "was held before the capture."
        )
    if partial := [device for device in devices if device.usage.parts_of_peak()[2]]:
        usage = partial[0].usage
        highest = float(usage.allocations.allocated[usage.allocations.allocated > 0].max(initial=0))
        yield (
            f"{_first_of(partial)} lacks some allocations: its totals grow by more than its rows "
            f"explain. The highest total after a listed allocation is {highest / MB:,.1f} MiB."
        )


def _first_of(devices: list[Device]) -> str:
    return devices[0].label + (f", like {len(devices) - 1} more," if len(devices) > 1 else "")
