"""Make up a healthy or a sick run, to try the doctor, an alert or a dashboard on."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_obs.doctor.synth.course import healthy_course
from torchrl_obs.doctor.synth.pathologies import PATHOLOGIES, Fault
from torchrl_obs.doctor.synth.saving import save
from torchrl_obs.importers.search import search
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.importing import check_free

__all__ = ["PATHOLOGIES", "synthesize"]

MIN_STEPS = 50
MAX_STEPS = 2_000_000


def synthesize(
    run_dir: str | os.PathLike[str],
    pathology: str | None = None,
    n_steps: int = 500,
    seed: int = 0,
    track: Callable[[Sequence[Any]], Iterable[Any]] = iter,
) -> int | None:
    """Write a recording whose algorithm is ``"synthetic"``.

    Args:
        run_dir: A folder with no recording or log in it.
        pathology: The name of a signature. ``None`` gives a healthy run.
        n_steps: The planned length.
        seed: The same one gives the same numbers and text.
        track: Wraps the pieces of the work, to show progress.

    Returns:
        The step at which the fault begins, if there is one.

    Raises:
        RecordingError: The folder holds a run, or an argument is out of range.
    """
    if pathology is not None and pathology not in PATHOLOGIES:
        raise RecordingError(f"There is no pathology {pathology!r}. Use: {', '.join(PATHOLOGIES)}.")
    if not MIN_STEPS <= n_steps <= MAX_STEPS:
        raise RecordingError(f"A run has {MIN_STEPS} to {MAX_STEPS:,} steps, not {n_steps:,}.")
    if seed < 0:
        raise RecordingError(f"A seed is 0 or more, not {seed}.")
    folder = Path(os.path.expanduser(run_dir))
    check_free(folder)
    # A recording is what its folder stands for, so this one would pass for the real run there.
    if found := next(search(folder), None):
        raise RecordingError(f"{folder} holds a run already, at {found.path}. Name another folder.")

    course = healthy_course(n_steps, seed)
    if pathology is not None:
        course.onset = round(n_steps * np.random.default_rng(seed).uniform(0.4, 0.55))
        PATHOLOGIES[pathology](course, Fault(course))
    save(course, folder, track)
    return course.onset
