"""One way to read a run, for programs and for every command."""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from torchrl_obs.arguments import one_of
from torchrl_obs.guard import log
from torchrl_obs.recording.layout import RecordingError, Stream, segment_name, segment_paths
from torchrl_obs.recording.metric_frames import WALL_TIME, Series, concatenate
from torchrl_obs.run import signal_choice
from torchrl_obs.run.attempts import Attempt, RunStatus, WriterFiles, load_attempts
from torchrl_obs.run.location import locate
from torchrl_obs.run.merge import one_per_step, to_table
from torchrl_obs.run.parts import Part, schema_of
from torchrl_obs.run.segments import EVERY_STEP, MetricSegment, RecordSegment, StepRange
from torchrl_obs.signals import Spelling
from torchrl_obs.text import printable

Steps = int | tuple[int | None, int | None] | None


class Run:
    """A recording or another trainer's log, as Arrow tables.

    Each call sees what has been written by then, and reads only what it has not read before and
    was asked for. ``steps`` is one step, or ``(first, last)`` with both included and ``None`` for
    an open end. Damage is skipped, logged as a warning, and listed in ``problems``.

    Args:
        path: A run directory, in which each attempt replaces older ones from its first step on.
            ``"RUN@N"`` gives the Nth attempt whole, and nothing else. It may also be a foreign
            log, and ``"LOG::NAME"`` one of several runs in it.
        signals: The metric, or metrics, to read a signal from, such as
            ``{"reward_mean": "my/key"}``. ``None`` leaves a signal out.

    Attributes:
        format: What kind of log it is. ``None`` for a recording.

    Raises:
        RecordingError: There is no such run or attempt, or its format is newer than this release.

    Examples:
        >>> import tempfile
        >>> from torchrl_obs import Recorder, Run
        >>> run_dir = tempfile.mkdtemp()
        >>> for steps, reward in [(range(3), 0.0), (range(2, 4), 1.0)]:
        ...     with Recorder(run_dir) as rec:
        ...         for step in steps:
        ...             rec.log_step(step, reward_mean=reward)
        >>> Run(run_dir).metrics(steps=(1, None)).to_pydict()
        {'step': [1, 2, 3], 'reward_mean': [0.0, 1.0, 1.0]}
        >>> Run(f"{run_dir}@1").metrics()["reward_mean"].to_pylist()
        [0.0, 0.0, 0.0]
    """

    def __init__(
        self, path: str | os.PathLike[str], *, signals: signal_choice.Overrides | None = None
    ) -> None:
        self._overrides = signal_choice.checked_overrides(signals or {})
        self.location = locate(path)
        self.path, self.attempt = self.location.path, self.location.attempt
        self.format = self.location.importer.FORMAT if self.location.importer else None
        self._log = None
        if self.format:
            from torchrl_obs.run.foreign import ForeignLog  # A recording needs no importer.

            self._log = ForeignLog(self.location)
        self.problems: list[str] = []
        self._reported: set[str] = set()
        self._segments: dict[tuple[str, str], Any] = {}
        self._lock = threading.RLock()
        self.attempts()

    @property
    def status(self) -> RunStatus:
        """``running``, ``finished``, ``failed``, ``cancelled``, ``halted`` or ``lost``.

        It is ``unknown`` for a foreign log that does not say how its run ended.
        """
        attempts = self.attempts()
        return attempts[-1].status if attempts else "lost"

    @property
    def error(self) -> str | None:
        """Why the run ended, if it did not finish, and what any of its writers failed of."""
        return next((attempt.error for attempt in reversed(self.attempts())), None)

    @property
    def config(self) -> dict[str, Any]:
        """The config of the latest attempt in view."""
        return next((attempt.lead.info.config for attempt in reversed(self.attempts())), {})

    @property
    def shares_an_axis(self) -> bool:
        """False for a log whose signals count different steps, with no times to align them by."""
        return self._log is None or self._log.shares_an_axis

    def all_attempts(self) -> list[Attempt]:
        """Oldest first, also where only one is in view."""
        problems: list[str] = []
        with self._lock:
            attempts = (
                self._log.attempts(problems) if self._log else load_attempts(self.path, problems)
            )
        for problem in problems:
            self._report(problem)
        return attempts

    def attempts(self) -> list[Attempt]:
        """The attempts in view, oldest first."""
        attempts = self.all_attempts()
        if self.attempt is None:
            return attempts
        if chosen := [attempt for attempt in attempts if attempt.number == self.attempt]:
            return chosen
        numbers = ", ".join(str(attempt.number) for attempt in attempts)
        raise RecordingError(f"{self.path} has no attempt {self.attempt}. It has: {numbers}.")

    def metric_names(self) -> list[str]:
        """The name of every metric, without reading its values."""
        with self._lock:
            names = {
                name: None
                for attempt in self.attempts()
                for writer in attempt.writers
                for segment in self._refreshed(writer, "metrics")
                for name in segment.names()
            }
        return [name for name in names if name != WALL_TIME]

    def metrics(self, columns: Sequence[str] | None = None, steps: Steps = None) -> pa.Table:
        """``step`` and a column for each metric: one row per step, in step order.

        Several values at one step give their mean, in which a NaN wins. Names that end in ``_min``
        or ``_max`` give the extreme, counters the last, and ``time/*`` the sum within a process.

        Args:
            columns: Metric names. One that was never logged is all null. ``"_wall_time"`` is the
                Unix time of a step's last record.
            steps: The steps to read.
        """
        names = None if columns is None else [n for n in _listed(columns) if n != "step"]
        series = self._series(None if names is None else set(names or [WALL_TIME]), _range(steps))
        if names is None:
            return to_table(series).select(["step", *(n for n in series if n != WALL_TIME)])
        nothing = Series(np.empty(0, np.int64), np.empty(0))
        return to_table(dict.fromkeys(names, nothing) | series).select(["step", *names])

    def signals(self, steps: Steps = None) -> pa.Table:
        """The metrics that stand for ``reward_mean``, ``kl`` and so on, under those names."""
        sources = self._signal_sources()
        names = {metric.name for metrics in sources.values() for metric in metrics}
        series = self._series(names or {WALL_TIME}, _range(steps))
        columns = {signal: signal_choice.joined(found, series) for signal, found in sources.items()}
        return to_table(columns or series).select(["step", *sources])

    def signal_sources(self) -> dict[str, list[str]]:
        """The metric that each signal is read from. One that was renamed has several."""
        return {s: [metric.name for metric in found] for s, found in self._signal_sources().items()}

    def samples(self, columns: Sequence[str] | None = None, steps: Steps = None) -> pa.Table:
        """A row per rollout, in step order. ``text_left_out`` marks those with only numbers."""
        return self._table("samples", columns, steps, ["step"])

    def events(self, columns: Sequence[str] | None = None, steps: Steps = None) -> pa.Table:
        """A row per event, in step order. Those from before the first step have none."""
        return self._table("events", columns, steps, ["step", "time"])

    def phases(self, columns: Sequence[str] | None = None, steps: Steps = None) -> pa.Table:
        """A row per span, in step order, with its start, length, parent and writer."""
        return self._table("phases", columns, steps, ["step", "start"])

    def parts(self, stream: Stream, steps: Steps = None) -> list[Part]:
        """``"samples"``, ``"events"`` or ``"phases"`` in pieces, for a run too large for memory.

        ``part.read(columns)`` gives each piece's table. Pieces come in the order of writing.
        """
        one_of("stream", stream, ("samples", "events", "phases"))
        asked = _range(steps)
        by_attempt: list[list[Part]] = []
        replaced: list[int] = []
        with self._lock:
            for attempt, hidden_from in self._newest_first():
                parts = self._parts(stream, attempt, attempt.writers, asked, hidden_from, replaced)
                by_attempt.append(parts)
                for writer in attempt.writers if stream == "samples" and attempt.number > 1 else ():
                    early = asked.within(*attempt.logs_again(writer))
                    for part in self._parts(stream, attempt, [writer], early, hidden_from, []):
                        replaced = replaced + part.read([])["step"].unique().to_pylist()
        return [part for parts in reversed(by_attempt) for part in parts]

    def _signal_sources(self) -> dict[str, list[Spelling]]:
        names = self.metric_names()
        if self._overrides and self.status != "running":
            signal_choice.check_logged(self._overrides, names)
        return signal_choice.choose(names, self._overrides, lambda n: self._series(n, EVERY_STEP))

    def _parts(
        self,
        stream: Stream,
        attempt: Attempt,
        writers: list[WriterFiles],
        asked: StepRange,
        hidden_from: float,
        replaced: list[int],
    ) -> list[Part]:
        parts = []
        for writer in writers:
            origin: dict[str, int | str] = {
                "attempt": attempt.number,
                "rank": writer.info.rank,
                "writer": writer.folder.name,
                "host": writer.info.process.host,
                "process": writer.info.name or f"rank {writer.info.rank}",
            }
            for segment in self._refreshed(writer, stream):
                for read in segment.parts(asked.within(-math.inf, hidden_from - 1)):
                    parts.append(Part(stream, read, origin, asked, hidden_from, replaced))
        return parts

    def _table(
        self, stream: Stream, columns: Sequence[str] | None, steps: Steps, order: list[str]
    ) -> pa.Table:
        columns = None if columns is None else _listed(columns)
        schema = schema_of(stream, columns)
        tables = [part.read(columns) for part in self.parts(stream, steps)]
        table = pa.concat_tables([pa.Table.from_batches([], schema), *tables])
        keys = [(name, "ascending", "at_start") for name in order if name in schema.names]
        return table.sort_by(keys) if len(table) else table

    def _series(self, names: set[str] | None, asked: StepRange) -> dict[str, Series]:
        """Each metric with one value per step. A later attempt's values replace earlier ones."""
        newest_first: list[dict[str, Series]] = []
        overriding: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        with self._lock:
            for attempt, hidden_from in self._newest_first():
                visible = asked.within(-math.inf, hidden_from - 1)
                by_writer = [self._read(writer, names, visible) for writer in attempt.writers]
                newest_first += [
                    {name: _within(logged[name], visible, overriding[name]) for name in logged}
                    for logged in reversed(by_writer)
                ]
                for writer, logged in zip(attempt.writers, by_writer, strict=True):
                    low, high = attempt.logs_again(writer)
                    for name, (steps, _) in logged.items():
                        overriding[name].append(steps[(steps >= low) & (steps <= high)])
        found = defaultdict(list)
        while newest_first:
            for name, series in newest_first.pop().items():
                if len(series.steps):
                    found[name].append(series)
        return {name: one_per_step(name, found.pop(name)) for name in list(found)}

    def _read(
        self, writer: WriterFiles, names: set[str] | None, steps: StepRange
    ) -> dict[str, Series]:
        pieces = defaultdict(list)
        for segment in self._refreshed(writer, "metrics"):
            for name, series in segment.read(names, steps).items():
                pieces[name].append(series)
        return {name: concatenate(parts) for name, parts in pieces.items()}

    def _newest_first(self) -> Iterator[tuple[Attempt, float]]:
        """Each attempt, with the step from which later ones hide it."""
        hidden_from = math.inf
        for attempt in reversed(self.attempts()):
            yield attempt, hidden_from
            hidden_from = min(hidden_from, attempt.replaces_from)

    def _refreshed(self, writer: WriterFiles, stream: Stream) -> Iterator[Any]:
        if writer.segments:
            yield writer.segments[stream]
            return
        paths = segment_paths(writer.folder, stream)
        running = writer.status == "running"
        # Another host may show the state of a running writer before its records.
        last, written = (-1, 0) if running else writer.state.ends.get(stream, (-1, 0))
        if len(paths) <= last or (paths and paths[-1].name != segment_name(stream, len(paths) - 1)):
            self._report(f"Some files of {stream} are missing from {writer.folder}.")
        for path in paths:
            key = writer.info.id, path.name
            if key not in self._segments:
                self._segments[key] = (
                    MetricSegment(path, self._report)
                    if stream == "metrics"
                    else RecordSegment(path, stream, self._report)
                )
            self._segments[key].refresh(
                may_grow=running and path is paths[-1],
                written=written if path.name == segment_name(stream, last) else 0,
            )
            yield self._segments[key]

    def _report(self, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            self.problems.append(problem)
            log.warning("torchrl_obs: %s", printable(problem))


def _listed(columns: Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))


def _range(steps: Steps) -> StepRange:
    if steps is None:
        return EVERY_STEP
    if not isinstance(steps, tuple | list):
        return StepRange(int(steps), int(steps))
    low, high = steps
    return StepRange(0 if low is None else low, math.inf if high is None else high)


def _within(series: Series, steps: StepRange, except_at: list[np.ndarray]) -> Series:
    if steps == EVERY_STEP and not except_at:
        return series
    kept = (series.steps >= steps.low) & (series.steps <= steps.high)
    if any(map(len, except_at)):
        kept &= ~np.isin(series.steps, np.concatenate(except_at))
    return series if kept.all() else Series(series.steps[kept], series.values[kept])
