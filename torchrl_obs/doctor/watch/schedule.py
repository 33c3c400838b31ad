"""When work that repeats is due, so that it takes a bounded share of a core."""

import math

# Examining takes longer as a run grows, and gets no more than this share of a core.
_EXAMINING_SHARE = 0.05
# A quiet run is examined again each time that its silence has grown by this share.
_SILENCE_GROWTH = 0.2


class Budget:
    """Allows work for a ``share`` of the time. Up to ``saved_s`` of unused work can be made up for.

    >>> budget = Budget(share=0.1)
    >>> budget.spend(2.0, now=100.0)
    >>> budget.allows(119.0), budget.allows(120.0)
    (False, True)
    """

    def __init__(self, share: float, saved_s: float = 0.0) -> None:
        self._share, self._saved_s = share, saved_s
        self._rested = -math.inf

    def allows(self, now: float) -> bool:
        return now >= self._rested

    def spend(self, seconds: float, now: float) -> None:
        self._rested = max(self._rested, now - self._saved_s / self._share) + seconds / self._share


class Schedule:
    """When to examine one run again."""

    def __init__(self) -> None:
        self._budget = Budget(_EXAMINING_SHARE)
        self._position: object = None
        self._examined_position: object = None
        self._moved = self._examined = 0.0

    def see(self, position: object, now: float) -> bool:
        """Note where the run is, and say whether it has moved."""
        if position == self._position:
            return False
        self._position, self._moved = position, now
        return True

    def is_due(self, now: float, *, has_ended: bool, may_stall: bool = True) -> bool:
        """The report on a run that has ended waits for no budget."""
        has_news = self._position != self._examined_position
        if has_ended:
            return has_news
        is_stale = may_stall and now - self._examined >= _SILENCE_GROWTH * (now - self._moved)
        return self._budget.allows(now) and (has_news or is_stale)

    def note_examined(self, cost: float, now: float) -> None:
        self._examined, self._examined_position = now, self._position
        self._budget.spend(cost, now)
