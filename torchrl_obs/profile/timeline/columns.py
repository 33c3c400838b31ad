"""The events of a trace that have a duration, as arrays."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.profile.timeline.intervals import Spans

# In the year 2116. Sums and differences of such times still fit in 64 bits.
MAX_NS = 2**62


class Label(NamedTuple):
    """What many events of a trace have in common."""

    cat: str
    name: str
    pid: int | str | None
    tid: int | str | None


class Columns:
    """``label`` holds places in ``labels``, so a test of names runs once for each name."""

    def __init__(
        self, labels: list[Label], label: np.ndarray, start: np.ndarray, end: np.ndarray
    ) -> None:
        self.labels, self.label, self.start, self.end = labels, label, start, end

    def where(self, test: Callable[[Label], object]) -> np.ndarray:
        passes: np.ndarray = np.array([bool(test(label)) for label in self.labels], bool)[
            self.label
        ]
        return passes

    def numbered(self, key: Callable[[Label], Any]) -> tuple[list[Any], np.ndarray]:
        """The distinct keys, and each event's place among them."""
        places: dict[Any, int] = {}
        numbers = [places.setdefault(key(label), len(places)) for label in self.labels]
        return list(places), np.array(numbers, np.int32)[self.label]

    @cached_property
    def spans(self) -> Spans:
        return Spans(*self.numbered(attrgetter("name")), self.start, self.end)


class Collector:
    """Gathers batches of events, which have the fields of a :class:`Label`."""

    _fields = attrgetter(*Label._fields)

    def __init__(self) -> None:
        self._places: defaultdict[tuple[Any, ...], int] = defaultdict(count().__next__)
        self._parts: tuple[list[np.ndarray], ...] = ([], [], [])

    def add(self, events: Sequence[Any], start_ns: np.ndarray, duration_ns: np.ndarray) -> None:
        places = map(self._places.__getitem__, map(self._fields, events))
        columns = np.fromiter(places, np.int32, len(events)), start_ns, start_ns + duration_ns
        for parts, column in zip(self._parts, columns, strict=True):
            parts.append(column)

    def columns(self, origin_ns: int = 0) -> Columns:
        label, start, end = self._joined()
        check_times(origin_ns, origin_ns + int(end.max(initial=0)))
        start += origin_ns
        end += origin_ns
        return Columns([Label(*fields) for fields in self._places], label, start, end)

    def _joined(self) -> Iterator[np.ndarray]:
        for parts in self._parts:
            yield np.concatenate(parts or [np.zeros(0, np.int64)])
            parts.clear()


def nanoseconds(microseconds: np.ndarray) -> np.ndarray:
    """Exact also for large values, whose product with 1000 a float would round."""
    check_times(0, microseconds.max(initial=0) * 1000)
    fraction, whole = np.modf(microseconds)
    exact: np.ndarray = whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return exact


def check_times(first_ns: float, last_ns: float) -> None:
    if not (first_ns >= 0 and last_ns < MAX_NS):
        raise ProfileError("It has a time before 1970 or after 2100.")
