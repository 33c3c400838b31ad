"""Where the time went, by phase."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from torchrl_obs.run.storage.parts import Part


class Phase(NamedTuple):
    name: str
    parent: str | None
    depth: int


def phase_times(parts: Iterable[Part]) -> list[dict[str, Any]]:
    """A row per phase, the longest first, each followed by the phases inside it.

    The ranks come first, as one ``process`` that is ``None``, and then each named process. Ranks
    run side by side, so ``total_s`` is that of the busiest one in each attempt. ``share`` is its
    part of the time in its process's outermost phases. ``calls`` and ``mean_s`` cover all ranks.
    ``length_only`` marks a phase of a log that does not say when it started.
    """
    named: dict[str, list[Part]] = {}
    for part in parts:
        process = str(part.origin["process"])
        is_rank = process == f"rank {part.origin['rank']}"
        named.setdefault("" if is_rank else process, []).append(part)
    return [
        {"process": name or None, **row} for name in sorted(named) for row in _times(named[name])
    ]


def _times(parts: list[Part]) -> list[dict[str, Any]]:
    calls: Counter[Phase] = Counter()
    without_start = set()
    by_process: dict[Phase, dict[Any, dict[Any, float]]] = {}
    for part in parts:
        groups = part.read([*Phase._fields, "start", "duration_s"]).group_by(Phase._fields, False)
        sums = groups.aggregate([("duration_s", "sum"), ("start", "count"), ([], "count_all")])
        for row in sums.to_pylist():
            phase = Phase(row["name"], row["parent"], row["depth"])
            calls[phase] += row["count_all"]
            if not row["start_count"]:
                without_start.add(phase)
            writers = by_process.setdefault(phase, {}).setdefault(part.origin["attempt"], {})
            writer = part.origin["writer"]
            writers[writer] = writers.get(writer, 0.0) + row["duration_s_sum"]

    totals = {
        phase: sum(max(writers.values()) for writers in attempts.values())
        for phase, attempts in by_process.items()
    }
    ordered, outermost = as_tree(sorted(totals, key=totals.__getitem__, reverse=True))
    whole = sum(totals[phase] for phase in outermost)
    return [
        {
            **phase._asdict(),
            "calls": calls[phase],
            "total_s": totals[phase],
            "mean_s": sum(sum(w.values()) for w in by_process[phase].values()) / calls[phase],
            "share": totals[phase] / whole if whole else None,
            "length_only": phase in without_start,
        }
        for phase in ordered
    ]


def as_tree(phases: list[Phase]) -> tuple[list[Phase], list[Phase]]:
    """Depth first, and the roots. A phase whose parent has not ended is a root too."""
    ended = {(phase.name, phase.depth) for phase in phases}
    children: dict[tuple[str | None, int], list[Phase]] = {}
    for phase in phases:
        children.setdefault((phase.parent, phase.depth - 1), []).append(phase)
    roots = [phase for phase in phases if (phase.parent, phase.depth - 1) not in ended]
    ordered, pending = [], roots[::-1]
    while pending:
        ordered.append(phase := pending.pop())
        pending += children.pop((phase.name, phase.depth), [])[::-1]
    return ordered, roots
