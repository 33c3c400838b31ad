"""A shortcut for a long table with nothing but numbers and rising steps: Arrow reads it whole."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import as_time
from torchrl_obs.importers.held_out import marking_columns
from torchrl_obs.importers.log import MAX_STEP, Log
from torchrl_obs.importers.tables import files
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.importers.tables.metrics import FINAL_METRIC
from torchrl_obs.recording.arrays import as_numpy, is_valid


def add_whole_columns(log: Log, source: Source, table: Table) -> bool:
    """Add what ``add_metrics`` would. False, with nothing added, for any other table."""
    steps = table.step_columns()
    if not table.is_long or table.is_wandb_history or table.column(["value"]) or not steps:
        return False
    numbers = files.read_numbers(source)
    if numbers is None or _needs_rows(numbers.column_names) or numbers[steps[0]].null_count:
        return False
    axis, time_column = as_numpy(numbers[steps[0]]), table.time_column()
    if not ((axis == axis.clip(0, MAX_STEP).round()).all() and (np.diff(axis) > 0).all()):
        return False
    axis, times = axis.astype(np.int64), np.broadcast_to(np.nan, len(axis))
    if time_column:
        times = np.array([*map(as_time, numbers[time_column].to_pylist())], float)
    for name in _in_order_of_appearance(numbers):
        if name not in (steps[0], time_column):
            column = numbers[name]
            if column.null_count:
                kept = is_valid(column)
                log.add_series(name, axis[kept], as_numpy(column)[kept], times[kept])
            else:
                log.add_series(name, axis, as_numpy(column), times)
    return True


def _needs_rows(names: Iterable[str]) -> bool:
    _, flags = marking_columns(tuple(names))
    return bool(flags) or FINAL_METRIC in names


def _in_order_of_appearance(numbers: pa.Table) -> list[str]:
    return sorted(numbers.column_names, key=lambda name: int(is_valid(numbers[name]).argmax()))
