"""A run and its curves in brief, to show beside findings."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from torchrl_obs.doctor.findings import Finding
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.columns import each_column
from torchrl_obs.run.listing import describe_status
from torchrl_obs.run.run import Run
from torchrl_obs.run.summary import run_name


class Outline(NamedTuple):
    """Each mean, and the first step that went into it."""

    steps: list[int]
    means: list[float]


def describe_run(run: Run) -> dict[str, Any]:
    """Where it is, how far it has come, and what could not be read of it."""
    where = {"name": run_name(run), "path": str(run.location), "format": run.format}
    return {**where, **describe_status(run.attempts()), "problems": run.problems}


def outline(series: Series, points: int) -> Outline:
    """Unlike the trends of ``show``, it keeps no extremes: they would hide a change of level.

    >>> outline(Series(np.arange(10, 16), np.array([1, 3, 5, 7, np.nan, 0])), points=3)
    Outline(steps=[10, 12, 14], means=[2.0, 6.0, nan])
    """
    count, points = len(series.steps), min(points, len(series.steps))
    starts = np.arange(points) * count // points
    with np.errstate(all="ignore"):
        means = np.add.reduceat(series.values, starts) / np.diff(starts, append=count)
    return Outline(series.steps[starts].tolist(), means.tolist())


def outlines_of(run: Run, findings: Iterable[Finding], points: int) -> dict[str, Outline]:
    """By name, the signals and metrics that these findings give as their evidence."""
    names = {finding.evidence["signal"] for finding in findings if "signal" in finding.evidence}
    if not names:
        return {}
    found = {name: series for name, series in each_column(run.signals()) if name in names}
    if others := names - found.keys():
        found |= each_column(run.metrics(list(others)))
    return {name: outline(series, points) for name, series in found.items()}
