"""The timeline of a folder of traces, and its tables."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack

import numpy as np

from torchrl_obs.profile.files import as_root
from torchrl_obs.profile.parallel import Where
from torchrl_obs.profile.problems import Problem, in_part
from torchrl_obs.profile.reading import Parsed, nothing_chosen, parse_folder
from torchrl_obs.profile.registry import view
from torchrl_obs.profile.selection import Selection
from torchrl_obs.profile.timeline import formats  # noqa: F401  Registers the parsers.
from torchrl_obs.profile.timeline.capture import Capture
from torchrl_obs.profile.timeline.clocks import Clock, common_clock
from torchrl_obs.profile.timeline.rows import Event, Operator, RankUsage, Stage
from torchrl_obs.profile.timeline.stages import slowest_ranks
from torchrl_obs.profile.timeline.tables import to_arrow
from torchrl_obs.profile.views import write_rows

if TYPE_CHECKING:
    import pyarrow as pa


def read_timeline(
    folder: str | os.PathLike[str],
    *,
    ranks: int | Iterable[int] | None = None,
    roles: str | Iterable[str] | None = None,
    **where: Unpack[Where],
) -> "Timeline":
    """Read the Torch Profiler, MSTX and NVTX traces in and below ``folder``.

    Args:
        ranks, roles: Read only these.
        where: ``workers`` is the number of processes, by default one for each core. ``ray`` is
            the address of a Ray cluster to use instead.

    Raises:
        ProfileError: Nothing could be read.
    """
    root, selection = as_root(folder), Selection(ranks, roles)
    parsed, problems = parse_folder("timeline", root, selection.may_have, **where)
    files = [
        file._replace(value=chosen)
        for file in parsed
        if (chosen := [one for one in file.value if selection.has(one.role, one.rank)])
    ]
    if not files:
        raise nothing_chosen(root)
    return Timeline(root, files, problems)


class Timeline:
    """When each rank ran, and where its time went.

    Attributes:
        problems: The files that were skipped, and why.
        captures: What the parsers returned, in the order of the files.
    """

    def __init__(self, root: Path, files: list[Parsed], problems: list[Problem]) -> None:
        self.root, self.files = root, files
        self.captures: list[Capture] = [capture for file in files for capture in file.value]
        self.problems = problems + [
            in_part(root, file.path, capture.left_out)
            for file in files
            for capture in file.value
            if capture.left_out
        ]

    @property
    def table(self) -> "pa.Table":
        """The summary events, ordered by start. ``tid`` is text here, since it may be."""
        return to_arrow(Event, [event._replace(tid=str(event.tid)) for event in self.event_rows])

    @property
    def ranks(self) -> "pa.Table":
        """Compute, communication and idle time for each role and rank."""
        return to_arrow(RankUsage, self.rank_rows)

    @property
    def stages(self) -> "pa.Table":
        """The slowest rank of each role, and of each annotation in it."""
        return to_arrow(Stage, self.stage_rows)

    @property
    def operators(self) -> "pa.Table":
        """Calls, self time and total time for each role, rank and name."""
        return to_arrow(Operator, self.operator_rows)

    @property
    def notes(self) -> list[str]:
        """What a reader of the figures should know."""
        return [self.clock.caveat] if self.clock.caveat else []

    def analysis(self) -> dict[str, Any]:
        return {
            "ranks": [row._asdict() for row in self.rank_rows],
            "stages": [row._asdict() for row in self.stage_rows],
            "operators": [row._asdict() for row in self.operator_rows],
        }

    @cached_property
    def clock(self) -> Clock:
        return common_clock(self.captures)

    @cached_property
    def lanes(self) -> dict[tuple[str, int], list[Capture]]:
        """Roles in the order in which they start, and their ranks in rising order."""
        first: dict[str, int] = {}
        lanes = defaultdict(list)
        for capture, zero in zip(self.captures, self.clock.zeros, strict=True):
            start = capture.start - zero
            first[capture.role] = min(start, first.get(capture.role, start))
            lanes[capture.role, capture.rank].append(capture)
        return {lane: lanes[lane] for lane in sorted(lanes, key=lambda at: (first[at[0]], at))}

    @cached_property
    def event_rows(self) -> list[Event]:
        rows = []
        for capture in self.captures:
            role, whose = capture.role, (capture.rank, capture.process)
            own = [(capture.name or role, role, *interval) for interval in capture.intervals]
            own += [(name, name, start, end) for name, start, end in capture.inner_events]
            rows += [
                Event(
                    name, role, "default", start / 10**6, end / 10**6, (end - start) / 1e6, *whose
                )
                for name, role, start, end in own
            ]
        return sorted(rows, key=lambda event: event.start_time_ms)

    @cached_property
    def rank_rows(self) -> list[RankUsage]:
        rows = []
        for (role, rank), captures in self.lanes.items():
            duration = sum(end - start for own in captures for start, end in own.intervals)
            known = [capture.usage for capture in captures if capture.usage]
            usage: list[Any] = [sum(part) / 1e6 for part in zip(*known, strict=True)]
            rows.append(RankUsage(role, rank, duration / 1e6, *(usage or [None] * 4)))
        return rows

    @cached_property
    def stage_rows(self) -> list[Stage]:
        return slowest_ranks(capture for own in self.lanes.values() for capture in own)

    @property
    def operator_rows(self) -> list[Operator]:
        return [row for lane, own in self.lanes.items() for row in _sum_operators(own, *lane)]

    def top_operators(self, count: int) -> list[Operator]:
        """Over all ranks, by self time. A collective has none, and counts with its total."""
        return self._costliest[:count]

    @cached_property
    def _costliest(self) -> list[Operator]:
        rows = [row for row in _sum_operators(self.captures) if row.kind != "annotation"]
        return sorted(
            rows, key=lambda row: -(row.total_ms if row.kind == "collective" else row.self_ms)
        )


@view("timeline", ".json")
def _write_events(timeline: Timeline, file: BinaryIO) -> None:
    """Not from the table, so that ``tid`` keeps its type."""
    write_rows((event._asdict() for event in timeline.event_rows), file)


def _sum_operators(
    captures: Iterable[Capture], role: str | None = None, rank: int | None = None
) -> Sequence[Operator]:
    places: dict[tuple[str, str], int] = {}
    parts = [capture.operators for capture in captures if capture.operators]
    rows = [
        [places.setdefault(key, len(places)) for key in zip(part.names, part.kinds, strict=True)]
        for part in parts
    ]
    totals = np.zeros((len(places), 3), np.int64)
    for own, part in zip(rows, parts, strict=True):
        totals[own] += part.totals
    return [
        Operator(role, rank, name, kind, calls, own / 1e6, total / 1e6)
        for (name, kind), (calls, own, total) in zip(places, totals.tolist(), strict=True)
    ]
