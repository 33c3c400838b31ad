"""How far a run has come, and how long it has to go."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from torchrl_obs.doctor.timings import wall_times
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
    logged = wall_times(run)
    # An evaluation job may add to a step long after the next one was trained.
    times = np.minimum.accumulate(logged.values[::-1])[::-1]
    own = times >= attempts[-1].lead.info.started
    count = max(_FEWEST_STEPS, int(_RECENT_SHARE * own.sum()))
    steps, times = logged.steps[own][-count:], times[own][-count:]
    return float((times[-1] - times[0]) / (steps[-1] - steps[0])) if len(steps) > 1 else None
