"""One way to read a run, for programs and for every command."""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from torchrl_obs.arguments import one_of
from torchrl_obs.recording.arrays import as_numpy
from torchrl_obs.recording.layout import RecordingError, Stream
from torchrl_obs.recording.metric_frames import WALL_TIME, Series, concatenate
from torchrl_obs.run import signal_choice
from torchrl_obs.run.attempts import Attempt, Ended, RunStatus, WriterFiles, load_attempts
from torchrl_obs.run.location import locate
from torchrl_obs.run.problems import Problems
from torchrl_obs.run.storage.merge import Merger, SharedSteps, to_table
from torchrl_obs.run.storage.ordering import sorted_rows
from torchrl_obs.run.storage.parts import Part, schema_of
from torchrl_obs.run.storage.segments import EVERY_STEP, StepRange
from torchrl_obs.run.storage.shelf import Shelf
from torchrl_obs.signals import Spelling

Steps = int | tuple[int | None, int | None] | None


class _Signals(NamedTuple):
    version: object
    sources: dict[str, list[Spelling]]
    table: pa.Table


class Run:
    """A recording or another trainer's log, as Arrow tables.

    Each call sees what has been written by then, and reads only what it was asked for. Up to some
    tens of megabytes of that are kept for later calls. ``steps`` is one step, or ``(first, last)``
    with both included and ``None`` for an open end. Damage is skipped, logged as a warning, and
    listed in ``problems``.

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
        problems = Problems()
        self.problems, self._report = problems.listed, problems.report
        self._shelf = Shelf(problems)
        self._steps = SharedSteps()
        self._ended: Ended = {}
        self._signals: _Signals | None = None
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
            if self._log:
                attempts = self._log.attempts(problems)
            else:
                attempts = load_attempts(self.path, problems, self._ended)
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
                for segment in self._shelf.segments(writer, "metrics")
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
        table, asked = self._current_signals().table, _range(steps)
        axis = as_numpy(table["step"])
        return table[axis.searchsorted(asked.low) : axis.searchsorted(asked.high, "right")]

    def signal_sources(self) -> dict[str, list[str]]:
        """The metric that each signal is read from. One that was renamed has several."""
        sources = self._current_signals().sources
        return {signal: [metric.name for metric in found] for signal, found in sources.items()}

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

    def _current_signals(self) -> _Signals:
        """Choosing takes all the values of every candidate, so the outcome is kept."""
        with self._lock:
            names, version = self.metric_names(), self._metrics_version()
            if self._overrides and self.status != "running":
                signal_choice.check_logged(self._overrides, names)
            if self._signals is None or self._signals.version != version:
                self._signals = None  # Or both would be in memory.
                sources, columns = signal_choice.chosen_with_values(
                    names, self._overrides, lambda some: self._series(some, EVERY_STEP)
                )
                table = to_table(columns or self._series({WALL_TIME}, EVERY_STEP))
                self._signals = _Signals(version, sources, table.select(["step", *sources]))
            return self._signals

    def _metrics_version(self) -> object:
        def extent(writer: WriterFiles) -> object:
            if writer.segments:
                return writer.state.revision
            return [segment.extent for segment in self._shelf.segments(writer, "metrics")]

        return [
            (attempt.number, attempt.replaces_from, writer.info.id, extent(writer))
            for attempt in self.attempts()
            for writer in attempt.writers
        ]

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
            for segment in self._shelf.segments(writer, stream):
                for read in segment.parts(asked.within(-math.inf, hidden_from - 1)):
                    parts.append(Part(stream, read, origin, asked, hidden_from, replaced))
        return parts

    def _table(
        self, stream: Stream, columns: Sequence[str] | None, steps: Steps, order: list[str]
    ) -> pa.Table:
        columns = None if columns is None else _listed(columns)
        schema = schema_of(stream, columns)
        tables = list(filter(len, (part.read(columns) for part in self.parts(stream, steps))))
        if not tables:
            return pa.Table.from_batches([], schema)
        return sorted_rows(tables, [name for name in order if name in schema.names])

    def _series(self, names: set[str] | None, asked: StepRange) -> dict[str, Series]:
        """Each metric with one value per step. A later attempt's values replace earlier ones."""
        mergers: dict[str, Merger] = {}
        overriding: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        names_by_writer = []
        with self._lock:
            for attempt, hidden_from in self._newest_first():
                visible, logged_again = asked.within(-math.inf, hidden_from - 1), []
                for writer in reversed(attempt.writers):
                    again, in_view = StepRange(*attempt.logs_again(writer)), []
                    for name, series in self._read(writer, names, visible):
                        if attempt.number > 1:
                            logged_again.append((name, _within(series, again).steps))
                        if len((series := _without(series, overriding[name])).steps):
                            mergers.setdefault(name, Merger(name)).add_earlier(series)
                            in_view.append(name)
                    names_by_writer.append(in_view)
                for name, steps in logged_again:
                    overriding[name].append(steps)
        first_logged = dict.fromkeys(chain.from_iterable(reversed(names_by_writer)))
        return {name: mergers.pop(name).merged() for name in first_logged}

    def _read(
        self, writer: WriterFiles, names: set[str] | None, steps: StepRange
    ) -> Iterator[tuple[str, Series]]:
        pieces = defaultdict(list)
        for segment in self._shelf.segments(writer, "metrics"):
            for name, series in segment.read(names, steps).items():
                pieces[name].append(_within(series, steps))
        for name in list(pieces):
            series = concatenate(pieces.pop(name))
            yield name, Series(self._steps.like(series.steps), series.values)

    def _newest_first(self) -> Iterator[tuple[Attempt, float]]:
        """Each attempt, with the step from which later ones hide it."""
        hidden_from = math.inf
        for attempt in reversed(self.attempts()):
            yield attempt, hidden_from
            hidden_from = min(hidden_from, attempt.replaces_from)


def _listed(columns: Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))


def _range(steps: Steps) -> StepRange:
    if steps is None:
        return EVERY_STEP
    if not isinstance(steps, tuple | list):
        return StepRange(int(steps), int(steps))
    low, high = steps
    return StepRange(0 if low is None else low, math.inf if high is None else high)


def _within(series: Series, steps: StepRange) -> Series:
    if steps == EVERY_STEP:
        return series
    return _where(series, (series.steps >= steps.low) & (series.steps <= steps.high))


def _without(series: Series, steps: list[np.ndarray]) -> Series:
    if not any(map(len, steps)):
        return series
    return _where(series, ~np.isin(series.steps, np.concatenate(steps)))


def _where(series: Series, kept: np.ndarray) -> Series:
    return series if kept.all() else Series(series.steps[kept], series.values[kept])
