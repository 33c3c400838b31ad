"""A trial of Ray Tune or RLlib: its folder, or one of the files in it."""

import math
from collections.abc import Iterator
from pathlib import Path

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import Row, as_number, flattened
from torchrl_obs.importers.json_files import load_json
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables.files import read_rows
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.importers.tables.metrics import add_metrics
from torchrl_obs.recording.layout import RecordingError

FORMAT = "a Ray Tune trial"

_RESULTS = ("result.json", "progress.csv")
_PARAMS = "params.json"
_STEP = "training_iteration"
# Columns about the trial's process, which are no metrics even where they look like numbers.
_ABOUT = {"config", "done", "pid", "trial_id", "experiment_id", "experiment_tag", "date"}
_ABOUT |= {"hostname", "node_ip"}
# What Tune's JSON makes of a NaN in float32 or in a tensor.
_NAN = "null"
# RLlib logs NaN for what it did not measure. No fault makes these NaN, so they tell that no episode
# ended in an iteration, or that a policy was not updated.
_WITNESSES = ("episode_len_mean", "module_train_batch_size_mean")


def recognises(source: Source) -> bool:
    return _results(source) is not None


def read(source: Source) -> Log:
    log = Log()
    results = _results(source) or source.path
    last: Row = {}

    def rows() -> Iterator[Row]:
        for row in read_rows(Source(results), log.report):
            last.update(done=row.get("done"), config=row.get("config"))
            metrics = {k: v for k, v in row.items() if k.partition("/")[0] not in _ABOUT}
            yield {"step": metrics.pop(_STEP, None), **_without_step(_measured(metrics))}

    add_metrics(log, Table.of(rows()))
    if isinstance(config := _params(results.with_name(_PARAMS), log) or last.get("config"), dict):
        log.set_config(config)
    error = results.with_name("error.txt")
    if as_number(last.get("done")):
        log.end("finished")
    # A trial that was retried has gone on since, and has its old errors still.
    elif error.is_file() and error.stat().st_mtime >= results.stat().st_mtime:
        log.end("failed", Source(error).text.strip())
    return log


def _results(source: Source) -> Path | None:
    if source.entries:
        paths = [source.path / name for name in _RESULTS if name in source.entries]
    elif source.path.name == _PARAMS:
        paths = [source.path.with_name(name) for name in _RESULTS]
    else:
        paths = [source.path] if source.path.name in _RESULTS else []
    for path in paths:
        # The first line can be so long that its step lies beyond the start of the file.
        text = Source(path).text
        if _STEP in text or ('"hist_stats"' in text and path.with_name(_PARAMS).exists()):
            return path
    return None


def _measured(metrics: Row) -> Row:
    """With the NaNs that a run computed, and without those that RLlib puts in for no value."""
    cells = {name: math.nan if cell == _NAN else cell for name, cell in flattened(metrics).items()}
    nans = [name for name, cell in cells.items() if cell != cell or cell == "nan"]
    idle = {name.rpartition("/")[0] for name in nans if name.endswith(_WITNESSES)}
    for name in nans:
        # The first API stack has its episodes at the top, and learners below.
        if name.rpartition("/")[0] in idle or name.startswith(tuple(f"{g}/" for g in idle)):
            del cells[name]
    return cells


def _without_step(metrics: Row) -> Row:
    """The user's own ``step`` must not take the place of the iteration."""
    return {"step_value" if name == "step" else name: cell for name, cell in metrics.items()}


def _params(path: Path, log: Log) -> object:
    try:
        return load_json(Source(path)) if path.is_file() else None
    except RecordingError as error:
        log.report(f"Skipped the config. {error}")
        return None
