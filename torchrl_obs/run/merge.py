"""From every value that was logged to one row per step."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from torchrl_obs.recording.arrays import as_arrow
from torchrl_obs.recording.metric_frames import WALL_TIME, Series, concatenate

_COUNTER = re.compile(r"(_count|_steps|(^|/)policy_version|(^|/)num_tokens)$")
_EXTREME = re.compile(r"[_/](min|max)$")


def one_per_step(name: str, by_writer: Sequence[Series]) -> Series:
    """Combine the values that a metric has at one step, and put the steps in order.

    ``time/*`` is summed within a writer. Then ``_min`` and ``_max`` take the extreme, counters
    the last value, and all else the mean. A NaN wins over numbers, except in a counter.

    >>> one_per_step("loss", [Series(np.array([2, 1, 2]), np.array([1.0, 5.0, 2.0]))])
    Series(steps=array([1, 2]), values=array([5. , 1.5]))
    """
    if name.startswith("time/"):
        by_writer = [_reduce(series, "sum") for series in by_writer]
    if extreme := _EXTREME.search(name):
        rule = extreme[1]
    else:
        rule = "max" if name == WALL_TIME else "last" if _COUNTER.search(name) else "mean"
    return _reduce(concatenate(list(by_writer)), rule)


def to_table(columns: dict[str, Series]) -> pa.Table:
    """A ``step`` column and one for each series, with nulls where it has no value."""
    distinct: list[np.ndarray] = []
    for steps, _ in columns.values():
        if not distinct or not np.array_equal(steps, distinct[-1]):
            distinct.append(steps)
    axis = distinct[0] if len(distinct) == 1 else union_of(distinct)
    table = {"step": as_arrow(axis.astype(np.int64))}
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


def _reduce(series: Series, rule: str) -> Series:
    steps, values = series
    if (steps[1:] > steps[:-1]).all():
        return series
    if (steps[1:] < steps[:-1]).any():
        order = steps.argsort(kind="stable")
        steps, values = steps[order], values[order]
    starts = _starts(steps)
    counts = np.diff(starts, append=len(steps))
    if rule == "last":
        return Series(steps[starts], values[starts + counts - 1])
    with np.errstate(all="ignore"):
        reduced = {"min": np.minimum, "max": np.maximum}.get(rule, np.add).reduceat(values, starts)
    return Series(steps[starts], reduced / counts if rule == "mean" else reduced)
