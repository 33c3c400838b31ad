"""``trainer_state.json`` of TRL and Transformers, or the folder that it was saved in."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import as_number, as_step
from torchrl_obs.importers.json_files import load_json
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.table import add_step_files
from torchrl_obs.importers.tables.documents import objects_in
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.importers.tables.metrics import add_metrics
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.signals.trl import with_nans

FORMAT = "trainer_state.json"

_CHECKPOINT = re.compile(r"checkpoint-([0-9]{1,15})")
_HISTORY = re.compile(r'\s*\{.*"log_history"\s*:', re.DOTALL)
# The rest of the state is progress, and would differ between two runs with the same settings.
_SETTINGS = ("max_steps", "num_train_epochs", "train_batch_size", "trial_params")
_INTERVALS = ("logging_steps", "eval_steps", "save_steps")


def recognises(source: Source) -> bool:
    if source.entries:
        return FORMAT in source.entries or bool(_checkpoints(source))
    return (source.named or source.path.suffix == ".json") and bool(_HISTORY.match(source.text))


def owns(source: Source, name: str) -> bool:
    """A folder with checkpoints of its own is the output of another run."""
    return not any((source.path / name).glob(f"checkpoint-*/{FORMAT}"))


def read(source: Source) -> Log:
    log = Log()
    state = _latest_state(source, log) if source.entries else _load(source.path)
    _check_for_a_later_run(source, state, log)
    add_metrics(log, Table.of(map(with_nans, state["log_history"])))
    log.set_config({key: state[key] for key in (*_SETTINGS, *_INTERVALS) if key in state})
    if (planned := as_number(state.get("max_steps")) or 0) > 0:
        log.total_steps = as_step(planned)
        if _step_of(state) >= planned:
            log.end("finished")
    folder = source.path if source.entries else source.path.parent
    for step, path in _checkpoints(source) or _as_checkpoint(folder):
        log.add_event("checkpoint", step, str(path))
    if "completions" in source.entries:
        add_step_files(log, Source(folder / "completions"))
    return log


def _checkpoints(folder: Source) -> list[tuple[int, Path]]:
    """Those that hold a state, oldest first."""
    return sorted(found for name in folder.entries for found in _as_checkpoint(folder.path / name))


def _as_checkpoint(path: Path) -> list[tuple[int, Path]]:
    match = _CHECKPOINT.fullmatch(path.name)
    return [(int(match[1]), path)] if match and (path / FORMAT).is_file() else []


def _latest_state(folder: Source, log: Log) -> dict[str, Any]:
    """The folder's own, unless the run has gone on since. A crash can leave the last one torn."""
    state = _load(folder.path / FORMAT) if FORMAT in folder.entries else None
    for step, checkpoint in reversed(_checkpoints(folder)):
        if state and _step_of(state) >= step:
            break
        try:
            return _load(checkpoint / FORMAT)
        except RecordingError as error:
            log.report(f"Skipped a checkpoint. {error}")
    return state or {"log_history": []}


def _check_for_a_later_run(folder: Source, state: dict[str, Any], log: Log) -> None:
    """One that starts over in the same folder leaves the higher checkpoints of the old one."""
    checkpoints = _checkpoints(folder)
    if not checkpoints:
        return
    step, newest = max(checkpoints, key=lambda found: ((found[1] / FORMAT).stat().st_mtime, found))
    if step < _step_of(state):
        with suppress(RecordingError):
            history = _load(newest / FORMAT)["log_history"]
            # As text, a NaN equals itself.
            if repr(history) != repr(state["log_history"][: len(history)]):
                log.report(
                    f"{newest} was saved later and has another history, so it is of another run. "
                    "Open it by name."
                )


def _load(path: Path) -> dict[str, Any]:
    state = load_json(Source(path))
    state = state if isinstance(state, dict) else {"log_history": state}
    objects_in(state.get("log_history"), f"The log_history of {path}")
    return state


def _step_of(state: dict[str, Any]) -> float:
    return as_number(state.get("global_step")) or 0
