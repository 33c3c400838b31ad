"""CSV, TSV, JSON, JSON Lines and Parquet tables of metrics or rollouts, W&B's history included."""

import re
from pathlib import Path

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables import columns, records
from torchrl_obs.importers.tables.files import Row, is_table, read_rows
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.importers.tables.metrics import add_metrics
from torchrl_obs.importers.tables.rollouts import Rollouts, holds_rollouts
from torchrl_obs.signals import is_evaluation

FORMAT = "a table"

# TRL and verl write the rollouts of each step to a file of its own.
_STEP_FILE = re.compile(r"completions_([0-9]{1,15})\.parquet|([0-9]{1,15})\.jsonl")


def recognises(source: Source) -> bool:
    if not source.entries:
        return is_table(source)
    files = step_files(source)
    return bool(files) and is_table(Source(files[-1][1], source.named))


def run_names(source: Source) -> list[str]:
    """The values in a column such as ``run``."""
    if source.entries:
        return []
    table = Table.of(read_rows(source, report=lambda problem: None))
    column = _run_column(table)
    return list({_run_of(row, column): None for row in table.rows}) if column else []


def read(source: Source) -> Log:
    log = Log()
    if source.entries:
        add_step_files(log, source).add_statistics()
        return log
    table = Table.of(read_rows(source, log.report))
    if source.run is not None and (column := _run_column(table)):
        table = Table.of(row for row in table.rows if _run_of(row, column) == source.run)
    if records.holds_events(table):
        records.add_events(log, table)
    elif records.holds_phases(table):
        records.add_phases(log, table)
    elif holds_rollouts(table):
        rollouts = Rollouts(log)
        rollouts.add(table, _step_in_name(source.path.name), _is_held_out(source.path))
        rollouts.add_statistics()
    else:
        add_metrics(log, table, _metric_in_name(source.path))
    return log


def step_files(folder: Source) -> list[tuple[int, Path]]:
    steps = ((_step_in_name(name), folder.path / name) for name in folder.entries)
    return sorted((step, path) for step, path in steps if step is not None)


def add_step_files(log: Log, folder: Source) -> Rollouts:
    rollouts = Rollouts(log)
    for step, path in step_files(folder):
        table = Table.of(read_rows(Source(path), log.report))
        if holds_rollouts(table):
            rollouts.add(table, step, _is_held_out(folder.path))
        else:
            log.report(f"Skipped {path.name}, which holds no rollouts.")
    return rollouts


def _step_in_name(name: str) -> int | None:
    return int(match[1] or match[2]) if (match := _STEP_FILE.fullmatch(name)) else None


def _is_held_out(path: Path) -> bool:
    """Anything may be called a test, so that word does not count in a file's name."""
    return is_evaluation(path.stem.lower().replace("test", ""))


def _metric_in_name(path: Path) -> str:
    """TensorBoard downloads a chart as ``run-<run>-tag-<metric>.csv``."""
    return path.stem.rpartition("-tag-")[2]


def _run_column(table: Table) -> str | None:
    """A seed tells runs apart where several rows of metrics have the same step."""
    steps = [str(row.get(name)) for name in table.step_columns()[:1] for row in table.first_rows]
    has_seeds = len(set(steps)) < len(steps) and not holds_rollouts(table)
    return table.column([*columns.RUN, "seed"] if has_seeds else columns.RUN)


def _run_of(row: Row, column: str) -> str:
    return str(row.pop(column, ""))
