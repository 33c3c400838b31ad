"""How far a run has come, and how long it has to go."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from torchrl_obs.recording.arrays import as_numpy
from torchrl_obs.recording.metric_frames import WALL_TIME, Series
from torchrl_obs.run.attempts import RunStatus
from torchrl_obs.run.run import Run

# The pace is that of this share of the attempt's steps, so that it spans some evaluations too.
_RECENT_SHARE = 0.2
_FEWEST_STEPS = 20


class Progress(NamedTuple):
    """What is not known is ``None``.

    Attributes:
        share: Of ``total_steps``, from 0 to 1.
        seconds_left: Only of a run that is running.
    """

    status: RunStatus
    step: int | None
    total_steps: int | None
    share: float | None
    seconds_left: float | None


def progress_of(summary: Mapping[str, Any], pace: float | None) -> Progress:
    """From what ``describe_status`` gives, and the seconds that a step takes."""
    status, step, total = summary["status"], summary["step"], summary["total_steps"]
    if step is None or not total:
        return Progress(status, step, total or None, None, None)
    # A run that counts from 0 ends one short of its total.
    share = 1.0 if status == "finished" and step + 1 == total else min(1.0, step / total)
    left = (total - step) * pace if pace and status == "running" and step <= total else None
    return Progress(status, step, total, share, left)


def recent_pace(run: Run) -> float | None:
    """Seconds per step of a running run. The time between two attempts does not count."""
    attempts = run.attempts()
    if not attempts or attempts[-1].status != "running":
        return None
    lead = attempts[-1].lead
    first, last = lead.state.first_step or 0, lead.last_step() or 0
    steps, times = _step_ends(run, last - int(_RECENT_SHARE * (last - first)), lead.info.started)
    if len(steps) < _FEWEST_STEPS:
        steps, times = _step_ends(run, 0, lead.info.started)
        steps, times = steps[-_FEWEST_STEPS:], times[-_FEWEST_STEPS:]
    if len(steps) > 2:  # The last may have logged only its first phase.
        steps, times = steps[:-1], times[:-1]
    return float((times[-1] - times[0]) / (steps[-1] - steps[0])) if len(steps) > 1 else None


def _step_ends(run: Run, from_step: int, from_time: float) -> Series:
    steps, times = map(as_numpy, run.metrics([WALL_TIME], (from_step, None)).columns)
    # An evaluation job may add to a step long after the next one was trained.
    times = np.minimum.accumulate(times[::-1])[::-1]
    return Series(steps[times >= from_time], times[times >= from_time])
