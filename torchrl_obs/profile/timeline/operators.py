"""Calls, self time and total time for each name, by the rules of ``key_averages()``."""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from torchrl_obs.profile.timeline.capture import Operators
from torchrl_obs.profile.timeline.columns import Columns, Label
from torchrl_obs.profile.timeline.intervals import parents

# Events of these kinds call each other on a thread of the host.
_NESTING = ("operator", "annotation", "runtime", "python")


class CallTree:
    """
    Args:
        kind_of: One of ``operator``, ``annotation``, ``runtime``, ``python``, ``kernel`` and
            ``collective``, or ``None`` for events to pass over. A collective runs on its own: it
            is nobody's child, and has no self time.

    Attributes:
        parent: For each event, the one that called it, or -1.
    """

    def __init__(self, events: Columns, kind_of: Callable[[Label], str | None]) -> None:
        self._events = events
        self._keys, self._key = events.numbered(lambda label: (label.name, kind_of(label)))
        self.parent = np.full(len(events.label), -1, np.int32)
        nested = np.flatnonzero(self.of_kind(*_NESTING))
        thread = events.numbered(attrgetter("pid", "tid"))[1][nested]
        by_thread = nested[np.argsort(thread, kind="stable")]
        for own in np.split(by_thread, np.cumsum(np.bincount(thread))[:-1]):
            if len(own):
                self.parent[own] = np.append(own, -1)[parents(events.start[own], events.end[own])]

    def of_kind(self, *kinds: str) -> np.ndarray:
        found: np.ndarray = np.array([kind in kinds for _, kind in self._keys], bool)[self._key]
        return found

    def callers(self, called: np.ndarray) -> np.ndarray:
        """Which events have one of ``called`` below them."""
        found = np.zeros_like(called)
        level = self.parent[called]
        while len(level := level[(level >= 0) & ~found[level]]):
            found[level] = True
            level = self.parent[level]
        return found

    def operators(self) -> Operators:
        keys, key = self._keys, self._key
        duration = self._events.end - self._events.start
        child = np.flatnonzero(self.parent >= 0)
        parent = self.parent[child]
        # An only child of the same name is its parent again, one level down in the dispatcher.
        repeats = child[(key[child] == key[parent]) & (np.bincount(parent)[parent] == 1)]

        def sums(which: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(which, weights, len(keys))

        total = sums(key, duration)
        own = total - sums(key[parent], duration[child])
        own[[kind == "collective" for _, kind in keys]] = 0
        calls = sums(key) - sums(key[repeats])
        totals = np.stack([calls, own, total - sums(key[repeats], duration[repeats])], axis=1)
        # Python's frames have an object's address in their names, so there is no end to them.
        kept = [place for place, (_, kind) in enumerate(keys) if kind not in (None, "python")]
        names, kinds = ([keys[place][part] for place in kept] for part in (0, 1))
        return Operators(names, kinds, totals[kept].astype(np.int64))
