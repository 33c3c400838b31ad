"""The rows of a timeline's tables."""

from typing import Literal, NamedTuple


class Event(NamedTuple):
    """A summary event, on the clock of its file. ``tid`` is really a process id."""

    name: str
    role: str
    domain: str
    start_time_ms: float
    end_time_ms: float
    duration_ms: float
    rank_id: int
    tid: int | str


class RankUsage(NamedTuple):
    """Where a lane's time went, as far as its format tells.

    Attributes:
        waiting_ms: The part of ``communication_ms`` with no compute beside it. With ``compute_ms``
            and ``idle_ms`` it makes up ``duration_ms``.
    """

    role: str
    rank_id: int
    duration_ms: float
    compute_ms: float | None
    communication_ms: float | None
    waiting_ms: float | None
    idle_ms: float | None


class Stage(NamedTuple):
    """A role as a whole, or an annotation in it. Times are a rank's mean over its captures.

    Attributes:
        duration_ms: On the rank where it is longest.
        busy_ms: The slowest rank's time in the stage, less its waiting.
        others_busy_ms, others_waiting_ms: The medians of the other ranks.
        cause: ``busy`` if the slowest rank took longer over its own work, ``late`` if it only kept
            the others waiting, and ``None`` if no rank stands out.
        lag_ms: By how much.
    """

    role: str
    stage: str
    ranks: int
    duration_ms: float
    slowest_rank: int
    busy_ms: float
    others_busy_ms: float | None
    others_waiting_ms: float | None
    cause: Literal["busy", "late"] | None
    lag_ms: float | None


class Operator(NamedTuple):
    """Sums over one rank's captures, or without ``role`` and ``rank_id`` over all."""

    role: str | None
    rank_id: int | None
    name: str
    kind: str
    calls: int
    self_ms: float
    total_ms: float
