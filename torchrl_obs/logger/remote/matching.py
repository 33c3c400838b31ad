"""Tell which reports of different ranks belong to one call, and when to stop waiting for more."""

import dataclasses
import time
from collections.abc import Hashable, Iterator, Set
from typing import Any, Literal

Subject = Literal["step", "rollouts", "name"]

# How long a rank gets to make its first call of a kind. Ranks finish generation far apart, and a
# name of the user's own is often logged by one rank only.
FIRST_CALL_S: dict[Subject, float] = {"step": 5.0, "rollouts": 60.0, "name": 2.0}
_REMEMBERED_CALLS = 64
MAX_OPEN_CALLS = 256


@dataclasses.dataclass(eq=False)
class Call:
    """One call that ranks have in common.

    Attributes:
        step: ``None`` until a rank that knows the step has joined.
        progress: The latest training step of its first rank.
        parts: What each rank gave.
        behind: The ranks that have joined it or gone past it.
        merged: Its metrics, once the data-parallel group's parts are dealt with.
    """

    series: "Series"
    step: int | None
    progress: int
    started: float = dataclasses.field(default_factory=time.monotonic)
    parts: dict[int, Any] = dataclasses.field(default_factory=dict)
    behind: set[int] = dataclasses.field(default_factory=set)
    merged: dict[str, float] | None = None


@dataclasses.dataclass(eq=False)
class Series:
    """The calls of one kind, in the order in which ranks make them.

    Attributes:
        open: Those that still take parts, oldest first.
        callers: The ranks that have made such a call.
        given_up: Those that are not waited for until they make another.
        forgotten: The highest step of the calls that are no longer listed.
    """

    subject: Subject
    calls: list[Call] = dataclasses.field(default_factory=list)
    open: dict[Call, None] = dataclasses.field(default_factory=dict)
    callers: set[int] = dataclasses.field(default_factory=set)
    given_up: set[int] = dataclasses.field(default_factory=set)
    forgotten: int = -1


class Matching:
    """Each rank's reports arrive in order, but ranks may skip calls, or make none.

    Args:
        timeout_s: How long a call waits for a rank that has made its like before.

    Attributes:
        progress: Each rank's latest training step.
    """

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._series: dict[Hashable, Series] = {}
        self._waiting: dict[Series, None] = {}
        self.progress: dict[int, int] = {}
        self._alive: Set[int] = set()
        self._gone: Set[int] = set()
        self._with_batches: set[int] = set()
        # They missed a batch and have logged none, as where only rank 0 logs.
        self._idle: set[int] = set()

    def set_presence(self, alive: Set[int], gone: Set[int]) -> None:
        """Say which ranks have a logger that runs, and which had one."""
        self._alive, self._gone = alive, gone

    def are_done(self, ranks: Set[int]) -> bool:
        """Whether nothing more is to be expected of these ranks."""
        return ranks <= self._gone | (self._idle - self._alive)

    def waiting(self) -> Iterator[Series]:
        """The series that have open calls."""
        return iter(list(self._waiting))

    def add(
        self, kind: Hashable, subject: Subject, rank: int, step: int | None, part: Any
    ) -> Call | None:
        """The part's call, which may be closed, or ``None`` if that is long past."""
        series = self._series.get(kind) or self._series.setdefault(kind, Series(subject))
        series.callers.add(rank)
        series.given_up.discard(rank)
        if subject != "name":
            self._with_batches.add(rank)
            self._idle.discard(rank)
        calls, first = series.calls, len(series.calls)
        while first and rank not in calls[first - 1].behind:
            first -= 1
        ahead = range(first, len(calls))
        index = next((i for i in ahead if step is None or calls[i].step in (step, None)), None)
        if index is None:
            if not first and step is not None and step <= series.forgotten:
                return None
            index = next((i for i in ahead if (calls[i].step or 0) > (step or 0)), len(calls))
            call = Call(series, step, self.progress.get(rank, -1))
            call.behind.update(*(later.behind for later in calls[index : index + 1]))
            calls.insert(index, call)
            series.open[call] = self._waiting[series] = None
        for passed in calls[first : index + 1]:
            passed.behind.add(rank)
        if (call := calls[index]) in series.open:
            call.step = step if call.step is None else call.step
            call.parts[rank] = part
        return call

    def is_complete(self, call: Call, ranks: Set[int], limit_s: float | None = None) -> bool:
        """Whether none of ``ranks`` is still waited for. ``limit_s`` shortens all waits."""
        series = call.series
        awaited = ranks - call.behind - series.given_up - self._gone - (self._idle - series.callers)
        if not awaited:
            return True
        if len(series.open) > MAX_OPEN_CALLS and call is next(iter(series.open)):
            # A rank that is this far ahead of the reader is no reason to stop waiting for it.
            limit_s = 0 if 0 in call.parts else limit_s
        age, reached = time.monotonic() - call.started, max(call.progress, call.step or 0)
        moved_on = {rank for rank in awaited if self.progress.get(rank, -1) > reached}
        if any(age < self._patience_s(series, rank, limit_s) for rank in awaited - moved_on):
            return False
        missed = awaited - (moved_on & series.callers)
        series.given_up |= missed
        if series.subject != "name":
            self._idle |= missed - self._with_batches
        return True

    def close(self, call: Call) -> None:
        series, call.parts = call.series, {}
        del series.open[call]
        if not series.open:
            del self._waiting[series]
        while len(series.calls) > _REMEMBERED_CALLS and series.calls[0] not in series.open:
            series.forgotten = max(series.forgotten, series.calls.pop(0).step or -1)

    def _patience_s(self, series: Series, rank: int, limit_s: float | None) -> float:
        first_call_s = FIRST_CALL_S[series.subject if rank in self._alive else "step"]
        patience_s = self._timeout_s if rank in series.callers else first_call_s
        return min(patience_s, self._timeout_s, self._timeout_s if limit_s is None else limit_s)
