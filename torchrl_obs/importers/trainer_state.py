"""``trainer_state.json`` of TRL and Transformers, or the folder that it was saved in."""

import re
from pathlib import Path

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import as_number, as_step, numbers_in
from torchrl_obs.importers.json_files import load_json
from torchrl_obs.importers.log import Log
from torchrl_obs.recording.layout import RecordingError

FORMAT = "trainer_state.json"

_CHECKPOINT = re.compile(r"checkpoint-([0-9]+)")
_HISTORY = re.compile(r'\s*\{.*"log_history"\s*:', re.DOTALL)


def recognises(source: Source) -> bool:
    return bool(_HISTORY.match(source.text) or _state_file(source))


def read(source: Source) -> Log:
    state = load_json(Source(_state_file(source) or source.path))
    history = state.get("log_history") if isinstance(state, dict) else None
    if not isinstance(history, list) or not all(isinstance(row, dict) for row in history):
        raise RecordingError("Its log_history is not a list of objects.")
    log = Log()
    for row in history:
        step = as_step(row.pop("step", None))
        log.restart_if_behind(step)
        log.add_row(step, numbers_in(row))
        if "train_runtime" in row:
            log.end("finished")
    if as_number(state.get("max_steps")):
        log.total_steps = as_step(state["max_steps"])
    return log


def _state_file(folder: Source) -> Path | None:
    """The folder's own, or else that of its latest checkpoint."""
    checkpoints = filter(None, map(_CHECKPOINT.fullmatch, folder.entries))
    latest_first = [match[0] for match in sorted(checkpoints, key=lambda match: -int(match[1]))]
    paths = (folder.path / name / FORMAT for name in ["", *latest_first])
    return next((path for path in paths if path.is_file()), None)
