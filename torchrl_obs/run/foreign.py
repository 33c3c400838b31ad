"""Give a foreign log the attempts and segments of a recording, so that one reader serves both."""

import functools
import math
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from torchrl_obs.importers import axes, registry
from torchrl_obs.importers.log import Log, LoggedAttempt, Points
from torchrl_obs.recording import layout, records
from torchrl_obs.recording.arrays import as_numpy
from torchrl_obs.recording.layout import RecordingError, Stream, WriterInfo
from torchrl_obs.recording.metric_frames import WALL_TIME, Series
from torchrl_obs.recording.state import State
from torchrl_obs.run.attempts import Attempt, WriterFiles
from torchrl_obs.run.location import Location
from torchrl_obs.run.signal_choice import choose
from torchrl_obs.run.storage.merge import one_per_step
from torchrl_obs.run.storage.segments import StepRange
from torchrl_obs.signals import candidates

# A log that grows is read again whole, but for no more than this share of the time.
_READING_SHARE = 0.1
_QUICK_READ_S = 0.1
WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".distcp", "tokenizer.json")


class MetricsInMemory:
    """Stands in for a ``MetricSegment``."""

    def __init__(self, points: dict[str, Points]) -> None:
        self.points = points
        self._series = {name: Series(p.steps, p.values) for name, p in points.items()}
        if points:
            self._series[WALL_TIME] = _wall_times(points.values())

    def names(self) -> Collection[str]:
        return self._series

    def read(self, names: Collection[str] | None, steps: StepRange) -> dict[str, Series]:
        return {n: series for n, series in self._series.items() if names is None or n in names}


class RecordsInMemory:
    """Stands in for a ``RecordSegment``. Its tables are made when they are first asked for."""

    def __init__(self, make: Callable[[], list[pa.Table]]) -> None:
        self._make = make

    @functools.cached_property
    def tables(self) -> list[pa.Table]:
        return self._make()

    def parts(self, steps: StepRange) -> list[Callable[[Sequence[str]], pa.Table | None]]:
        return [table.select for table in self.tables]


class ForeignLog:
    """A log that an importer reads, and reads again when it has changed.

    Attributes:
        shares_an_axis: Its signals seem to count the same steps.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._attempts: list[Attempt] = []
        self._problems: list[str] = []
        self._stamp: tuple[int, float] | None = None
        self._next_look = -math.inf
        self.shares_an_axis = True

    def attempts(self, problems: list[str]) -> list[Attempt]:
        """Oldest first. What was skipped or assumed is added to ``problems``."""
        started = time.process_time()
        if time.monotonic() >= self._next_look:
            if (stamp := size_and_time(self._location.path)) != self._stamp:
                self._read(stamp)
                self._stamp = stamp
            if (spent := time.process_time() - started) > _QUICK_READ_S:
                self._next_look = time.monotonic() + spent / _READING_SHARE
        problems += self._problems
        return self._attempts

    def _read(self, stamp: tuple[int, float]) -> None:
        assert self._location.importer
        log = registry.read(self._location.importer, self._location.source)
        writers = [
            _writer(number, log, attempt, self._location, modified=stamp[1])
            for number, attempt in enumerate(log.attempts, 1)
        ]
        for writer in writers:
            writer.state.revision = hash(stamp)  # Tells one reading of the log from the next.
        self._attempts = [Attempt(writer.info.attempt, [writer]) for writer in writers]
        metrics = (writer.segments["metrics"].points for writer in writers)
        self.shares_an_axis = all(axes.share_an_axis(points, log.report) for points in metrics)
        self._problems = log.problems


def size_and_time(path: Path) -> tuple[int, float]:
    """Of a file, or of a folder's files but weights: their bytes, and when the latest changed."""
    if not path.exists():
        raise RecordingError(f"{path} was deleted or moved while it was read.")
    below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    size, modified = 0, 0.0
    for file in (f for f in below if not f.endswith(WEIGHTS)) if path.is_dir() else [path]:
        with suppress(OSError):
            status = os.stat(file)
            size, modified = size + status.st_size, max(modified, status.st_mtime)
    return size, modified


def _writer(
    number: int, log: Log, attempt: LoggedAttempt, location: Location, modified: float
) -> WriterFiles:
    metrics = MetricsInMemory(axes.aligned(attempt.metrics(), log.report))
    samples = attempt.samples
    attempt.sample_frames.clear()  # Or their text would be in memory twice.
    axis = metrics.read([WALL_TIME], StepRange(0, math.inf)).get(WALL_TIME)
    steps = np.concatenate([axis.steps if axis else [], *(as_numpy(t["step"]) for t in samples)])
    times = axis.values[~np.isnan(axis.values)] if axis else np.empty(0)
    is_last = number == len(log.attempts)
    info = WriterInfo(
        id=f"imported-{number}",
        attempt=number,
        rank=0,
        started=float(times.min()) if len(times) else 0.0,
        folder="",
        process=layout.Process("", "", 0, 0.0),
        algorithm=log.algorithm,
        start_step=attempt.start_step,
        total_steps=log.total_steps,
        config=attempt.config,
        environment={"log": {"format": location.importer and location.importer.FORMAT}},
    )
    state = State(
        time=float(times.max()) if len(times) else modified if is_last else 0.0,
        ending=attempt.ending,
        error=attempt.error,
        first_step=int(steps.min()) if len(steps) else None,
        last_step=int(steps.max()) if len(steps) else None,
        rewards=_last_reward(metrics.points),
    )
    segments: dict[Stream, Any] = {
        "metrics": metrics,
        "samples": RecordsInMemory(samples.copy),
        "events": RecordsInMemory(functools.partial(_events, attempt.events)),
        "phases": RecordsInMemory(functools.partial(_phases, attempt.phases)),
    }
    folder = location.path / layout.main_folder(number)
    return WriterFiles(folder, info, state, attempt.ending or "unknown", segments)


def _last_reward(metrics: dict[str, Points]) -> dict[str, float]:
    """What ``ls`` shows. After a rename it is that of the later name."""
    names = [metric.name for metric in candidates(metrics).get("reward_mean", ())]
    series = {name: one_per_step(name, [Series(*metrics[name][:2])]) for name in names}
    chosen = [metric.name for metric in choose(names, {}, lambda _: series).get("reward_mean", ())]
    latest = max(chosen, key=lambda name: series[name].steps[-1], default=None)
    return {latest: float(series[latest].values[-1])} if latest else {}


def _wall_times(metrics: Collection[Points]) -> Series:
    """Every step that has a metric, and its latest time. That is NaN if the log gives none."""
    distinct: list[Points] = []
    for points in metrics:
        if not distinct or points.steps is not distinct[-1].steps:
            distinct.append(points)
    steps, row = np.unique(np.concatenate([p.steps for p in distinct]), return_inverse=True)
    times = np.full(len(steps), math.nan)
    np.fmax.at(times, row, np.concatenate([points.times for points in distinct]))
    return Series(steps, times)


def _events(events: list[dict[str, Any]]) -> list[pa.Table]:
    return [pa.Table.from_pylist(events, records.SCHEMAS["events"])] if events else []


def _phases(lengths: Mapping[tuple[str, str | None], Sequence[float]]) -> list[pa.Table]:
    """Their ``start`` and ``thread`` are null."""
    parents, tables = dict(lengths.keys()), []
    for (name, parent), packed in lengths.items():
        steps, seconds = np.reshape(packed, (-1, 2)).T
        above = [parent]
        while above[-1] is not None and above[-1] not in above[:-1]:
            above.append(parents.get(above[-1]))
        same = {"name": name, "parent": parent, "depth": len(above) - 1}
        given = {"step": pa.array(steps.astype(np.int64)), "duration_s": pa.array(seconds)}
        schema = records.SCHEMAS["phases"]
        columns = [
            given[f.name]
            if f.name in given
            else pa.repeat(pa.scalar(same.get(f.name), f.type), len(steps))
            for f in schema
        ]
        tables.append(pa.table(columns, schema=schema))
    return tables
