"""A table with a row for each logging call, or for each single value."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from torchrl_obs.importers.cells import as_number, as_time, flattened, is_blank
from torchrl_obs.importers.log import Log, Points
from torchrl_obs.importers.restarts import Restarts, add_separate_series
from torchrl_obs.importers.tables import columns
from torchrl_obs.importers.tables.files import Row
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.signals import candidates, is_evaluation
from torchrl_obs.text import shorten

# verl's file logger, and others, put a row's metrics under one key.
_WRAPPERS = ("data", "metrics", "logs")
# Such as 1,234 or 45%, whose value we cannot be sure of.
_FORMATTED_NUMBER = re.compile(r"[-+\u2212(]?[0-9][0-9.,' \u00a0\u202f]{0,30}%?\)?")


def add_metrics(log: Log, table: Table, value_name: str = "value") -> None:
    """Add the numbers of each row.

    Args:
        log: Where they go.
        table: The rows.
        value_name: The metric of a table that has only steps, times and values.
    """
    steps = table.step_columns()
    if not steps and table.first_rows:
        log.report("It has no column of steps, so its rows count as steps 1, 2, 3 and so on.")
    rows = table.by_step(steps, log) if steps else enumerate(table.rows, 1)
    cells = _Cells(log, table)
    value, name = table.column(["value"]), table.text_column(columns.METRIC)
    others = table.filled.keys() - {*steps, value, cells.time_column}
    # Beside a reward or a loss, a value is the critic's.
    if value and ((name and not candidates(others)) or not others):
        add_separate_series(log, _series(rows, cells, value, name, value_name))
    else:
        _add_rows(log, rows, cells, table.column(["epoch"]))
    cells.report_skipped()


class _Cells:
    """Reads rows, and keeps track of the cells that should be numbers and are not."""

    def __init__(self, log: Log, table: Table) -> None:
        self._log = log
        self.time_column = next(
            (
                name
                for name in columns.called(columns.TIME, table.filled)
                if any(as_time(row.get(name)) for row in table.first_rows)
            ),
            None,
        )
        self._split_column = table.text_column(columns.SPLIT)
        self._is_wandb = table.is_wandb_history
        self._numeric: set[str] = set()
        self._texts: dict[str, str] = {}

    def time(self, row: Row) -> float | None:
        return as_time(row.pop(self.time_column, None)) if self.time_column else None

    def prefix(self, row: Row) -> str:
        split = row.get(self._split_column) if self._split_column else None
        return f"{split}/" if isinstance(split, str) and is_evaluation(split) else ""

    def numbers(self, row: Row) -> dict[str, float]:
        for wrapper in _WRAPPERS:
            if isinstance(row.get(wrapper), dict):
                row |= row.pop(wrapper)
        if self._is_wandb:  # Its own columns start with _, and its media have a _type.
            row = {
                name: cell
                for name, cell in row.items()
                if not name.startswith("_") and not (isinstance(cell, dict) and "_type" in cell)
            }
        numbers = {}
        for name, cell in flattened(row).items():
            if (number := as_number(cell)) is not None:
                numbers[name] = number
            elif isinstance(cell, str) and name not in self._texts and not is_blank(cell):
                self._texts[name] = shorten(cell, 40)
        self._numeric.update(numbers)
        if prefix := self.prefix(row):
            return {n if is_evaluation(n) else prefix + n: value for n, value in numbers.items()}
        return numbers

    def report_skipped(self) -> None:
        for name, text in self._texts.items():
            if name in self._numeric or (_FORMATTED_NUMBER.fullmatch(text) and text.count(".") < 3):
                self._log.report(f"Skipped values of {name} that are no plain number, as {text!r}.")


def _add_rows(
    log: Log, rows: Iterable[tuple[int, Row]], cells: _Cells, epoch_column: str | None
) -> None:
    restarts = Restarts()
    timed = ((step, cells.time(row), cells.numbers(row)) for step, row in rows)
    for step, time, numbers in _across_epochs(log, timed, epoch_column):
        if restarts.begins_with(step, numbers):
            log.restart()
        log.add_row(step, numbers, time)
        if "train_runtime" in numbers:  # Transformers logs it when training has ended.
            log.end("finished")


def _across_epochs(
    log: Log, rows: Iterable[tuple[int, Any, dict[str, float]]], epoch_column: str | None
) -> Iterator[tuple[int, Any, dict[str, float]]]:
    """Steps that start anew with each epoch are counted on, or they would pass for restarts."""
    offset, last_step, last_epoch = 0, -1, math.inf
    for step, time, numbers in rows:
        if epoch_column and epoch_column in numbers:
            if step < last_step and numbers[epoch_column] == last_epoch + 1:
                offset += last_step + (step == 0)
                log.report("Its steps start anew with each epoch, and are counted on instead.")
            last_step, last_epoch = step, numbers[epoch_column]
        yield offset + step, time, numbers


def _series(
    rows: Iterable[tuple[int, Row]], cells: _Cells, value: str, name: str | None, default: str
) -> dict[str, Points]:
    packed: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for step, row in rows:
        metric = cells.prefix(row) + (str(row.get(name, default)) if name else default)
        for found, number in cells.numbers({metric: row.get(value)}).items():
            packed[found].extend((step, number, cells.time(row) or math.nan))
    return {metric: Points(*np.reshape(points, (-1, 3)).T) for metric, points in packed.items()}
