"""Where a run's time went, step by step."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.spells import MIN_POINTS
from torchrl_obs.doctor.statistics import Curve, Values
from torchrl_obs.recording.arrays import as_numpy
from torchrl_obs.recording.metric_frames import WALL_TIME, Series, concatenate
from torchrl_obs.run.columns import each_column
from torchrl_obs.run.storage.merge import SharedSteps, summed_by_step
from torchrl_obs.run.storage.parts import Part

if TYPE_CHECKING:
    from torchrl_obs.run.run import Run

_PHASE = re.compile(r"time/.+_s|(train/)?timing(_s)?/[^/]+|(train/)?queue_wait_time_s")


class PhaseDurations(NamedTuple):
    """``seconds`` has a row for each process, and a column for each step that all of them have."""

    name: str
    steps: NDArray[np.int64]
    processes: list[str]
    seconds: Values


def wall_times(run: "Run") -> Curve:
    """The Unix time of each step's last record. It is empty for a log without times."""
    for name, series in each_column(run.metrics([WALL_TIME])):
        return Curve(*series, name)
    return Curve(np.empty(0, np.int64), np.empty(0))


def phase_shares(seen: Observations, pattern: re.Pattern[str], signal: str = "") -> list[Curve]:
    """For the phases whose names fit, and for ``signal``, their share of the time."""
    names = [name for name in seen.run.metric_names() if _PHASE.fullmatch(name)]
    chosen = _read(seen.run, [name for name in names if pattern.search(name.lower())])
    if curve := seen.get(signal):
        chosen.append(curve)
    elapsed = _elapsed(seen, names) if chosen else None
    if elapsed is None:
        return []
    shares = []
    for phase in chosen:
        # A phase need not come at every step, so it is set against the time since its last turn.
        share = phase.values[1:] / np.diff(elapsed.at(phase.steps))
        shares.append(
            Curve(
                phase.steps[1:],
                np.where(np.isfinite(share), np.minimum(share, 1), np.nan),
                phase.name,
            )
        )
    return [share for share in shares if len(share) >= MIN_POINTS]


def durations_by_process(run: "Run") -> list[PhaseDurations]:
    """The phases that several processes of the latest attempt went through side by side."""
    attempts = run.attempts()
    if not attempts or len(attempts[-1].writers) < 2:
        return []
    by_process = defaultdict(list)
    for part in run.parts("phases"):
        if part.origin["attempt"] == attempts[-1].number:
            by_process[str(part.origin["process"])].append(part)
    sums: defaultdict[str, dict[str, Series]] = defaultdict(dict)
    shared = defaultdict[str, SharedSteps](SharedSteps)
    for process, parts in by_process.items():
        for name, (steps, seconds) in _seconds_by_step(parts):
            sums[name][process] = Series(shared[name].like(steps), seconds)
    phases = (_side_by_side(name, sums.pop(name)) for name in list(sums) if len(sums[name]) > 1)
    return [phase for phase in phases if len(phase.steps) >= MIN_POINTS]


def _seconds_by_step(parts: list[Part]) -> Iterator[tuple[str, Series]]:
    spans = defaultdict(list)
    for part in parts:
        table = part.read(["name", "duration_s"]).drop_null()
        names = table["name"].combine_chunks().dictionary_encode()
        steps, seconds = as_numpy(table["step"]), as_numpy(table["duration_s"])
        for code, name in enumerate(names.dictionary.to_pylist()):
            rows = names.indices.to_numpy() == code
            spans[name].append(Series(steps[rows], seconds[rows]))
    for name, pieces in spans.items():
        yield name, summed_by_step(concatenate(pieces))


def _side_by_side(name: str, by_process: dict[str, Series]) -> PhaseDurations:
    curves = [Curve(*series) for series in by_process.values()]
    shared = curves[0].steps
    for curve in curves:
        if curve.steps is not shared:
            shared = np.intersect1d(shared, curve.steps, assume_unique=True)
    seconds = np.empty((len(curves), len(shared)))
    for row, curve in zip(seconds, curves, strict=True):
        row[:] = curve.at(shared)
    return PhaseDurations(name, shared, list(by_process), seconds)


def _read(run: "Run", names: list[str]) -> list[Curve]:
    columns = each_column(run.metrics(names)) if names else ()
    return [Curve(*series, name) for name, series in columns]


def _elapsed(seen: Observations, phases: list[str]) -> Curve | None:
    """Seconds up to each step: as logged, or else by the clock or the phases, whichever is more."""
    if step_time := seen.get("step_time"):
        return step_time.with_values(np.cumsum(step_time.values))
    times = wall_times(seen.run)
    if len(times) < MIN_POINTS:
        return None
    in_phases = np.zeros(len(times))
    for phase in _read(seen.run, phases):
        in_phases += np.bincount(
            times.steps.searchsorted(phase.steps), phase.values, len(times) + 1
        )[:-1]
    by_clock = np.diff(times.values, prepend=times.values[0])
    return times.with_values(np.cumsum(np.maximum(by_clock, in_phases)))
