"""A table with a row for each logging call, or for each single value."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from torchrl_obs.importers.cells import Row, as_number, as_time, flattened, is_blank
from torchrl_obs.importers.held_out import split_of
from torchrl_obs.importers.log import Log, Points, check_name_count
from torchrl_obs.importers.restarts import Restarts, add_separate_series
from torchrl_obs.importers.tables import columns
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.recording.values import MAX_METRIC_NAMES
from torchrl_obs.signals import candidates, is_evaluation
from torchrl_obs.text import shorten

# Transformers logs it when training has ended.
FINAL_METRIC = "train_runtime"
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
        _add_rows(log, rows, cells, table.column(columns.COUNTER))
    cells.report_skipped()


class _Cells:
    """Reads rows, and keeps track of the cells that should be numbers and are not."""

    def __init__(self, log: Log, table: Table) -> None:
        self._log = log
        self.time_column = table.time_column()
        self._is_wandb = table.is_wandb_history
        self._numeric: set[str] = set()
        self._texts: dict[str, str] = {}

    def time(self, row: Row) -> float | None:
        return as_time(row.pop(self.time_column, None)) if self.time_column else None

    def numbers(self, row: Row, split: str | None) -> dict[str, float]:
        """``split`` goes before the names, if it is that of an evaluation."""
        if self._is_wandb:  # Its own columns start with _, and its media have a _type.
            row = {
                name: cell
                for name, cell in row.items()
                if not name.startswith("_") and not (isinstance(cell, dict) and "_type" in cell)
            }
        numbers = _all_numbers(row) or self._some_numbers(row)
        self._numeric.update(numbers)
        if split:
            return {n if is_evaluation(n) else f"{split}/{n}": v for n, v in numbers.items()}
        return numbers

    def report_skipped(self) -> None:
        have, might_have = candidates(self._numeric), candidates(self._texts)
        missed = {metric.name for s in might_have.keys() - have.keys() for metric in might_have[s]}
        for name, text in self._texts.items():
            is_formatted = _FORMATTED_NUMBER.fullmatch(text) and text.count(".") < 3
            if is_formatted or name in self._numeric or name in missed:
                self._log.report(f"Skipped values of {name} that are no plain number, as {text!r}.")

    def _some_numbers(self, row: Row) -> dict[str, float]:
        numbers, has_room = {}, len(self._texts) < MAX_METRIC_NAMES
        for name, cell in flattened(row).items():
            if (number := as_number(cell)) is not None:
                numbers[name] = number
            elif has_room and name not in self._texts and not is_blank(cell):
                self._texts[name] = shorten(cell, 40) if isinstance(cell, str) else "[...]"
        return numbers


def _all_numbers(row: Row) -> dict[str, float] | None:
    """The usual row, with no call for each cell. ``None`` if one needs a closer look."""
    kinds = set(map(type, row.values()))
    if kinds <= {float, int} or (kinds == {str} and "_" not in "".join(row.values())):
        with suppress(ValueError, OverflowError):
            return dict(zip(row, map(float, row.values()), strict=True))
    return None


def _add_rows(
    log: Log, rows: Iterable[tuple[int, Row]], cells: _Cells, epoch_column: str | None
) -> None:
    restarts, combined_at = Restarts(), None
    timed = ((step, cells.time(row), cells.numbers(row, split_of(row))) for step, row in rows)
    for step, time, numbers in _across_epochs(log, timed, epoch_column):
        if restarts.begins_with(step, numbers):
            log.restart()
        # Timers and evaluations often come several times a step.
        elif (
            restarts.repeats
            and combined_at is None
            and candidates(numbers).keys() - {"eval_reward"}
        ):
            combined_at = step
        log.add_row(step, numbers, time)
        if FINAL_METRIC in numbers:
            log.end("finished")
    if combined_at is not None:
        log.report(
            f"Several rows have the same metrics at one step, first at {combined_at}, and "
            "are combined. If they are of different runs, name those in a column called run."
        )


def _across_epochs(
    log: Log, rows: Iterable[tuple[int, Any, dict[str, float]]], epoch_column: str | None
) -> Iterator[tuple[int, Any, dict[str, float]]]:
    """Steps that start anew with each epoch are counted on, or they would pass for restarts."""
    offset, last_step, last_epoch = 0, -1, math.inf
    offsets: dict[float, int] = {}
    for step, time, numbers in rows:
        if epoch_column and epoch_column in numbers:
            epoch = numbers[epoch_column]
            if step < last_step and epoch == last_epoch + 1:
                offset = offsets[epoch] = offset + last_step + (step == 0)
                log.report(
                    f"Its steps start anew with each {epoch_column}, and are counted on instead."
                )
            elif epoch < last_epoch:  # A restart.
                offset = offsets.get(epoch, 0)
            last_step, last_epoch = step, epoch
        yield offset + step, time, numbers


def _series(
    rows: Iterable[tuple[int, Row]], cells: _Cells, value: str, name: str | None, default: str
) -> dict[str, Points]:
    packed: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for step, row in rows:
        metric, time = str(row.get(name, default)) if name else default, cells.time(row)
        for found, number in cells.numbers({metric: row.get(value)}, split_of(row)).items():
            packed[found].fromlist([step, number, time or math.nan])
        check_name_count(len(packed))
    return {metric: Points(*np.reshape(points, (-1, 3)).T) for metric, points in packed.items()}
