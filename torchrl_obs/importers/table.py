"""CSV, TSV, JSON, JSON Lines and Parquet tables of metrics or rollouts, W&B's history included."""

import functools
import re
from itertools import islice
from pathlib import Path

from torchrl_obs.importers import held_out
from torchrl_obs.importers.base import Source
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables import records, runs
from torchrl_obs.importers.tables.files import is_table, read_rows
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.importers.tables.metrics import add_metrics
from torchrl_obs.importers.tables.rollouts import Rollouts, holds_rollouts
from torchrl_obs.importers.tables.whole_columns import add_whole_columns
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.signals import SPELLINGS

FORMAT = "a table"

# TRL and verl write the rollouts of each step to a file of its own.
_STEP_FILE = re.compile(r"completions_([0-9]{1,15})\.parquet|([0-9]{1,15})\.jsonl")
_COPY_NUMBER = re.compile(r" ?\([0-9]+\)$")


def recognises(source: Source) -> bool:
    if not source.entries:
        return is_table(source)
    # The last file may be half written.
    return any(_holds_rollouts(path) for _, path in reversed(step_files(source)[-2:]))


def owns(source: Source, name: str) -> bool:
    return _step_in_name(name) is not None


def run_names(source: Source) -> list[str]:
    """The values in a column such as ``run``."""
    return [] if source.entries else list(dict.fromkeys(_runs_in(source).values()))


def read(source: Source) -> Log:
    log = Log()
    if source.entries:
        add_step_files(log, source).add_statistics()
        return log
    table = Table.of(read_rows(source, log.report))
    if source.run is not None:
        names = _runs_in(source)
        rows = (row for labels, row in runs.labelled(table) if names.get(labels) == source.run)
        table = Table.of(rows)
    if records.holds_events(table):
        records.add_events(log, table)
    elif records.holds_phases(table):
        records.add_phases(log, table)
    elif holds_rollouts(table):
        rollouts = Rollouts(log)
        step = _step_in_name(source.path.name)
        # A file that is named after its step has the rest of its name in its folder's.
        named = source.path if step is None else source.path.absolute().parent
        rollouts.add(table, step, held_out.holds_an_evaluation(log, named))
        rollouts.add_statistics()
    else:
        if source.run is not None or not add_whole_columns(log, source, table):
            add_metrics(log, table, _metric_in_name(source.path))
        held_out.mark_by_name(log, source.path)
    return log


def step_files(folder: Source) -> list[tuple[int, Path]]:
    steps = ((_step_in_name(name), folder.path / name) for name in folder.entries)
    return sorted((step, path) for step, path in steps if step is not None)


def add_step_files(log: Log, folder: Source) -> Rollouts:
    rollouts = Rollouts(log)
    for step, path in step_files(folder):
        table = Table.of(read_rows(Source(path), log.report))
        if holds_rollouts(table):
            rollouts.add(table, step, held_out.holds_an_evaluation(log, folder.path.absolute()))
        else:
            log.report(f"Skipped {path.name}, which holds no rollouts.")
    return rollouts


def _step_in_name(name: str) -> int | None:
    return int(match[1] or match[2]) if (match := _STEP_FILE.fullmatch(name)) else None


def _runs_in(source: Source) -> dict[runs.Labels, str]:
    status = source.path.stat()
    return _found_runs(source.path.absolute(), status.st_size, status.st_ctime_ns)


@functools.lru_cache(1)  # Each run of a file is read by itself.
def _found_runs(path: Path, *version: int) -> dict[runs.Labels, str]:
    return runs.find_runs(Table.of(read_rows(Source(path), report=lambda problem: None)))


def _holds_rollouts(path: Path) -> bool:
    try:
        rows = read_rows(Source(path), report=lambda problem: None)
        return holds_rollouts(Table.of(islice(rows, 1)))
    except RecordingError:
        return False


def _metric_in_name(path: Path) -> str:
    """TensorBoard downloads a chart as ``run-<run>-tag-<metric>.csv``, with ``_`` for ``/``."""
    name = _COPY_NUMBER.sub("", path.stem.rpartition("-tag-")[2])
    known = (s if isinstance(s, str) else s.name for each in SPELLINGS.values() for s in each)
    spelled = (prefix + spelling for spelling in known for prefix in ("", "train/"))
    fitting = (spelling for spelling in spelled if spelling.replace("/", "_") == name)
    return min(fitting, key=lambda spelling: spelling.count("/"), default=name)
