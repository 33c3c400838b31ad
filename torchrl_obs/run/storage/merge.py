"""From every value that was logged to one row per step."""

import re
import weakref
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from torchrl_obs.recording.arrays import as_arrow
from torchrl_obs.recording.metric_frames import WALL_TIME, Series, concatenate

_COUNTER = re.compile(r"(_count|_steps|(^|/)policy_version|(^|/)num_tokens)$")
_EXTREME = re.compile(r"[_/](min|max)$")
_LEAST_TO_FOLD = 1 << 17


class Merger:
    """Combines the values that a metric has at one step, and puts the steps in order.

    ``time/*`` is summed within a writer. Then ``_min`` and ``_max`` take the extreme, counters
    the last value, and all else the mean. A NaN wins over numbers, except in a counter.

    Its memory grows with the steps, and not with the number of writers.
    """

    def __init__(self, name: str) -> None:
        self._is_duration = name.startswith("time/")
        if extreme := _EXTREME.search(name):
            self._rule = extreme[1]
        else:
            self._rule = "max" if name == WALL_TIME else "last" if _COUNTER.search(name) else "mean"
        self._latest_first: list[Series] = []
        self._waiting = 0
        # For a mean, the first series holds sums once it has been folded, of this many values each.
        self._counts: np.ndarray | None = None

    def add_earlier(self, series: Series) -> None:
        """One writer's values. The last writer comes first."""
        if self._latest_first:
            self._waiting += len(series.steps)
        self._latest_first.append(summed_by_step(series) if self._is_duration else series)
        if self._waiting > max(_LEAST_TO_FOLD, len(self._latest_first[0].steps)):
            self._fold()

    def merged(self) -> Series:
        self._fold()
        steps, values = self._latest_first[0]
        return Series(steps, values if self._counts is None else values / self._counts)

    def _fold(self) -> None:
        folded_steps, joined = self._latest_first[0].steps, concatenate(self._latest_first[::-1])
        self._latest_first.clear()
        series, counts = _reduce(joined, self._rule)
        if self._counts is not None:
            counts = np.ones(len(series.steps), np.int64) if counts is None else counts
            counts[series.steps.searchsorted(folded_steps)] += self._counts - 1
        self._latest_first, self._waiting = [series], 0
        self._counts = counts if self._rule == "mean" else None


class SharedSteps:
    """Metrics that are logged together have equal steps, and one copy halves the memory."""

    def __init__(self) -> None:
        self._latest: Callable[[], np.ndarray | None] = lambda: None

    def like(self, steps: np.ndarray) -> np.ndarray:
        """The previous array if it is equal and still in use, and otherwise ``steps``."""
        if (latest := self._latest()) is not None and np.array_equal(steps, latest):
            return latest
        self._latest = weakref.ref(steps)
        return steps


def one_per_step(name: str, by_writer: Sequence[Series]) -> Series:
    """What a :class:`Merger` makes of these.

    >>> one_per_step("loss", [Series(np.array([2, 1, 2]), np.array([1.0, 5.0, 2.0]))])
    Series(steps=array([1, 2]), values=array([5. , 1.5]))
    """
    merger = Merger(name)
    for series in reversed(by_writer):
        merger.add_earlier(series)
    return merger.merged()


def summed_by_step(series: Series) -> Series:
    return _reduce(series, "sum")[0]


def to_table(columns: dict[str, Series]) -> pa.Table:
    """A ``step`` column and one for each series, with nulls where it has no value."""
    distinct: list[np.ndarray] = []
    for steps, _ in columns.values():
        if not distinct or not np.array_equal(steps, distinct[-1]):
            distinct.append(steps)
    axis = distinct[0] if len(distinct) == 1 else union_of(distinct)
    table = {"step": as_arrow(axis.astype(np.int64, copy=False))}
    for name, (steps, values) in columns.items():
        if len(steps) == len(axis):
            table[name] = as_arrow(values)
        else:
            filled, valid = np.zeros(len(axis)), np.zeros(len(axis), bool)
            rows = np.searchsorted(axis, steps)
            filled[rows], valid[rows] = values, True
            table[name] = as_arrow(filled, valid)
    return pa.table(table)


def union_of(steps: Iterable[np.ndarray]) -> np.ndarray:
    """Each step once, in order. ``np.unique`` gains nothing from their being nearly in order.

    >>> union_of([np.array([1, 1, 4]), np.array([2, 4])])
    array([1, 2, 4])
    """
    joined = np.sort(np.concatenate([np.empty(0, np.int64), *steps]), kind="stable")
    return joined.take(_starts(joined))


def _starts(steps: np.ndarray) -> np.ndarray:
    """Where each run of equal steps begins."""
    return np.flatnonzero(np.concatenate([[len(steps) > 0], steps[1:] != steps[:-1]]))


def _reduce(series: Series, rule: str) -> tuple[Series, np.ndarray | None]:
    """A mean is left as its sum. With it come the counts of values, unless all are 1."""
    steps, values = series
    if (steps[1:] > steps[:-1]).all():
        return series, None
    if (steps[1:] < steps[:-1]).any():
        order = steps.argsort(kind="stable")
        steps, values = steps[order], values[order]
    starts = _starts(steps)
    counts = np.diff(starts, append=len(steps))
    if rule == "last":
        return Series(steps[starts], values[starts + counts - 1]), counts
    with np.errstate(all="ignore"):
        reduced = {"min": np.minimum, "max": np.maximum}.get(rule, np.add).reduceat(values, starts)
    return Series(steps[starts], reduced), counts
