"""Tell which reports of different ranks belong to one call, and when to stop waiting for more."""

import dataclasses
import time
from collections.abc import Hashable, Set
from typing import Any

# How long a rank gets to make a kind of call for the first time.
FIRST_CALL_S = 10.0
FIRST_UNEVEN_CALL_S = 60.0
_REMEMBERED_CALLS = 64


@dataclasses.dataclass(eq=False)
class Call:
    """One call that ranks have in common.

    Attributes:
        step: ``None`` until a rank that knows the step has joined.
        progress: The latest training step of its first rank.
        parts: What each rank gave.
        behind: The ranks that have joined it or gone past it.
        is_merged: The data-parallel group's parts are dealt with.
        is_closed: So are all others, and what comes now is late.
    """

    series: "Series"
    step: int | None
    progress: int
    started: float = dataclasses.field(default_factory=time.monotonic)
    parts: dict[int, Any] = dataclasses.field(default_factory=dict)
    behind: set[int] = dataclasses.field(default_factory=set)
    is_merged: bool = False
    is_closed: bool = False


@dataclasses.dataclass(eq=False)
class Series:
    """The calls of one kind, in the order in which ranks make them.

    Attributes:
        is_uneven: Ranks may reach such a call far apart, as they do after generation.
        callers: The ranks that have made such a call.
        given_up: Those that are not waited for until they make another.
        forgotten: The highest step of the calls that are no longer listed.
    """

    is_uneven: bool
    calls: list[Call] = dataclasses.field(default_factory=list)
    callers: set[int] = dataclasses.field(default_factory=set)
    given_up: set[int] = dataclasses.field(default_factory=set)
    forgotten: int = -1


class Matching:
    """Each rank's reports arrive in order, but ranks may skip calls, or make none.

    Args:
        timeout_s: How long a call waits for a rank that has made its like before.

    Attributes:
        open_calls: Oldest first.
        progress: Each rank's latest training step.
        with_logger: The ranks that have been heard from.
        gone: Those that have ended or died.
        idle: Those that missed a batch and have logged none. They are not waited for.
    """

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._series: dict[Hashable, Series] = {}
        self.open_calls: dict[Call, None] = {}
        self.progress: dict[int, int] = {}
        self.with_logger: Set[int] = set()
        self.gone: Set[int] = set()
        self.idle: set[int] = set()

    def add(
        self, kind: Hashable, rank: int, step: int | None, part: Any, *, is_uneven: bool
    ) -> Call | None:
        """The call that the part joined, or ``None`` if that was merged without it."""
        series = self._series.get(kind) or self._series.setdefault(kind, Series(is_uneven))
        series.callers.add(rank)
        series.given_up.discard(rank)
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
            self.open_calls[call] = None
        for passed in calls[first : index + 1]:
            passed.behind.add(rank)
        call = calls[index]
        if call.is_closed:
            return None
        call.step = step if call.step is None else call.step
        call.parts[rank] = part
        return call

    def is_complete(self, call: Call, ranks: Set[int], limit_s: float | None = None) -> bool:
        """Whether none of ``ranks`` is still waited for. ``limit_s`` shortens all waits."""
        series, age = call.series, time.monotonic() - call.started
        awaited = ranks - call.behind - series.given_up - self.gone - (self.idle - series.callers)
        if any(age < self._patience_s(call, rank, limit_s) for rank in awaited):
            return False
        series.given_up |= awaited
        return True

    def close(self, call: Call) -> None:
        call.is_closed, call.parts = True, {}
        del self.open_calls[call]
        series = call.series
        while len(series.calls) > _REMEMBERED_CALLS and series.calls[0].is_closed:
            series.forgotten = max(series.forgotten, series.calls.pop(0).step or -1)

    def _patience_s(self, call: Call, rank: int, limit_s: float | None) -> float:
        if rank in call.series.callers:
            patience = self._timeout_s
        elif self.progress.get(rank, -1) > call.progress >= 0:
            patience = 0.0
        elif call.series.is_uneven and rank in self.with_logger:
            patience = FIRST_UNEVEN_CALL_S
        else:
            patience = FIRST_CALL_S
        return min(patience, self._timeout_s, self._timeout_s if limit_s is None else limit_s)
