"""How often each phase ran, and for how long."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from torchrl_obs.run.phase_times import Phase, as_tree
from torchrl_obs.run.timeline.spans import NO_STEP, Spans, groups


class Slowest(NamedTuple):
    seconds: float
    step: int | None
    lane: str


@dataclasses.dataclass
class Total:
    calls: int = 0
    seconds: float = 0.0
    slowest: Slowest = Slowest(-1.0, None, "")  # noqa: RUF009


class PhaseRow(NamedTuple):
    """``share`` is of the processes' time, and includes that of the phases inside."""

    name: str
    depth: int
    calls: int
    mean_s: float
    slowest: Slowest
    share: float | None


class Totals:
    def __init__(self) -> None:
        self._totals: dict[int, Total] = {}

    def add(self, spans: Spans, lane: str) -> None:
        lengths = spans.seconds
        for code, rows in groups(spans.phase):
            total, seconds = self._totals.setdefault(code, Total()), lengths[rows]
            total.calls += len(rows)
            total.seconds += float(seconds.sum())
            if (longest := float(seconds.max())) > total.slowest.seconds:
                step = int(spans.step[rows[seconds.argmax()]])
                total.slowest = Slowest(longest, None if step == NO_STEP else step, lane)

    def rows(self, phases: Sequence[Phase], whole_s: float) -> list[PhaseRow]:
        """The longest first, each followed by the phases inside it."""
        totals = {phases[code]: total for code, total in self._totals.items()}
        ordered, roots = as_tree(sorted(totals, key=lambda phase: -totals[phase].seconds))
        rows, outermost, top = [], set(roots), 0
        for phase in ordered:
            total, top = totals[phase], phase.depth if phase in outermost else top
            mean, share = total.seconds / total.calls, total.seconds / whole_s if whole_s else None
            rows.append(
                PhaseRow(phase.name, phase.depth - top, total.calls, mean, total.slowest, share)
            )
        return rows
