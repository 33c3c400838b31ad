"""Where a run's time went, step by step."""

import re
from collections import defaultdict
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.spells import MIN_POINTS
from torchrl_obs.doctor.statistics import Curve, Values
from torchrl_obs.recording.metric_frames import WALL_TIME
from torchrl_obs.run.columns import each_column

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
    spans: defaultdict[str, defaultdict[str, list[Values]]] = defaultdict(lambda: defaultdict(list))
    for part in run.parts("phases"):
        if part.origin["attempt"] == attempts[-1].number:
            table = part.read(["name", "duration_s"]).drop_null()
            names = table["name"].combine_chunks().dictionary_encode()
            rows = np.column_stack([table["step"], table["duration_s"]])
            for code, name in enumerate(names.dictionary.to_pylist()):
                spans[name][str(part.origin["process"])].append(
                    rows[names.indices.to_numpy() == code]
                )
    phases = (_side_by_side(name, found) for name, found in spans.items() if len(found) > 1)
    return [phase for phase in phases if len(phase.steps) >= MIN_POINTS]


def _side_by_side(name: str, by_process: dict[str, list[Values]]) -> PhaseDurations:
    sums = []
    for pieces in by_process.values():
        steps, seconds = np.concatenate(pieces).T
        steps, position = np.unique(steps.astype(np.int64), return_inverse=True)
        sums.append(Curve(steps, np.bincount(position, seconds).astype(np.float64)))
    shared = reduce(np.intersect1d, [curve.steps for curve in sums])
    return PhaseDurations(name, shared, list(by_process), np.array([c.at(shared) for c in sums]))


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
