"""Work out the iteration and the step count of checkpoints."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.json_files import load_json
from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.file_times import FileTimes
from torchrl_obs.montage.names import ENV_STEPS, ITERATION, SIDECAR
from torchrl_obs.montage.results import Result, as_amount, read_results
from torchrl_obs.montage.saved_iteration import saved_iteration
from torchrl_obs.recording.layout import RecordingError

LabelSource = Literal["sidecar", "results", "state", "file time"]


class Label(NamedTuple):
    """What is written on a clip, and how it is known.

    >>> Label(250, 1_020_000, "sidecar").text
    'iter=250, timestep=1.02e+06'
    """

    iteration: int
    steps: int
    source: LabelSource

    @property
    def text(self) -> str:
        return f"iter={self.iteration}, timestep={self.steps:.2e}"


class Labeller:
    """Reads the trial's results only once a checkpoint lacks a sound sidecar."""

    def __init__(self, trial: Path, checkpoints: list[Path], warn: Callable[[str], None]) -> None:
        self._trial, self._checkpoints, self._warn = trial, checkpoints, warn

    def label(self, checkpoint: Path) -> Label:
        sidecar, lack = checkpoint / SIDECAR, f"It has no {SIDECAR}."
        if has_sidecar := sidecar.exists():
            try:
                return _read_sidecar(sidecar)
            except (RecordingError, OSError) as error:
                lack = f"{str(error).rstrip('.')}."
        try:
            result, source = self._match(checkpoint)
        except RecordingError as error:
            raise MontageError(f"Cannot label {checkpoint}. {lack} {error}") from None
        if has_sidecar:
            self._warn(f"{lack} The label is taken from the results instead.")
        return Label(result.iteration, result.steps, source)

    def _match(self, checkpoint: Path) -> tuple[Result, LabelSource]:
        """What is stated outright comes before a time, which can only be near."""
        # A trial that was restored repeats iterations, and overwrites their checkpoints.
        latest_first = self._results[::-1]
        if named := next((r for r in latest_first if r.checkpoint == checkpoint.name), None):
            return named, "results"
        if (iteration := saved_iteration(checkpoint)) is None:
            return self._file_times.result_of(checkpoint, self._warn), "file time"
        if saved := next((r for r in latest_first if r.iteration == iteration), None):
            return saved, "state"
        raise MontageError(f"It was saved at iteration {iteration}, which the results lack.")

    @cached_property
    def _results(self) -> list[Result]:
        return read_results(self._trial, self._warn)

    @cached_property
    def _file_times(self) -> FileTimes:
        return FileTimes(self._checkpoints, self._results)


def _read_sidecar(path: Path) -> Label:
    stated = load_json(Source(path)) if path.is_file() else None
    numbers = []
    for key in (ITERATION, ENV_STEPS):
        if (number := as_amount(stated.get(key)) if isinstance(stated, dict) else None) is None:
            raise MontageError(f"{path} has no number of at least 0 as its {key}.")
        numbers.append(int(number))
    return Label(numbers[0], numbers[1], "sidecar")
