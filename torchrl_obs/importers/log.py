"""What an importer returns: one run, in compact columns."""

import dataclasses
import math
from array import array
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from torchrl_obs.config import plain_config, without_secrets
from torchrl_obs.guard import Guard
from torchrl_obs.recording import records
from torchrl_obs.recording.frames import scan
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.recording.metric_frames import WALL_TIME
from torchrl_obs.recording.samples import TextLoader, sample_frames
from torchrl_obs.recording.state import MAX_ERROR_CHARACTERS, Ending
from torchrl_obs.recording.text_budget import TextBudget
from torchrl_obs.recording.values import MAX_METRIC_NAMES
from torchrl_obs.text import printable, shorten

MAX_ATTEMPTS = 1_000
# Up to here a step is exact as a float, which is how JSON and spreadsheets hold it.
MAX_STEP = 2**53
_MAX_LAYOUTS = 256
_MAX_PROBLEMS = 100
_SAMPLES_AT_ONCE = 2048
# The year 3000. Anything later is a time in another unit, or damage.
_LATEST_TIME = 32_503_680_000


class Points(NamedTuple):
    """The points of one metric. A Unix time that the log does not give is NaN."""

    steps: np.ndarray
    values: np.ndarray
    times: np.ndarray


@dataclasses.dataclass
class LoggedAttempt:
    """One start of the run. Importers fill it through :class:`Log`.

    Attributes:
        rows: For each combination of metric names, its rows: step, time and values, end to end.
        series: For each metric, the pieces that were added whole.
        sample_frames: The rollouts, as a recording holds them.
    """

    start_step: int = 0
    last_step: int | None = None
    ending: Ending | None = None
    error: str | None = None
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    rows: dict[tuple[str, ...], "array[float]"] = dataclasses.field(default_factory=dict)
    series: dict[str, list[Points]] = dataclasses.field(default_factory=dict)
    sample_frames: list[bytes] = dataclasses.field(default_factory=list)
    events: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    phases: dict[tuple[str, str | None], "array[float]"] = dataclasses.field(default_factory=dict)

    @property
    def samples(self) -> list[pa.Table]:
        """The rollouts, in pieces."""
        starts = range(0, len(self.sample_frames), _SAMPLES_AT_ONCE)
        pieces = (b"".join(self.sample_frames[at : at + _SAMPLES_AT_ONCE]) for at in starts)
        return [records.decode("samples", scan(piece).payloads) for piece in pieces]

    def metrics(self) -> dict[str, Points]:
        """Each metric, under a name that is safe to print."""
        pieces = {name: list(added) for name, added in self.series.items()}
        for names, packed in self.rows.items():
            steps, times, *columns = np.frombuffer(packed).reshape(-1, len(names) + 2).T
            steps = steps.astype(np.int64)
            for name, values in zip(names, columns, strict=True):
                pieces.setdefault(name, []).append(Points(steps, values, times))
        return {
            f"{name}_value" if name in ("step", WALL_TIME) else printable(name): _joined(added)
            for name, added in pieces.items()
        }


class Log:
    """A run that an importer is reading. Records go to the latest attempt.

    As in a recording, an attempt replaces older ones from its first step on, and steps may repeat.
    Metrics that count their steps on different axes are aligned later, by their times.

    Attributes:
        algorithm: A name such as ``"grpo"``, if the log says.
        total_steps: The planned last step, if the log says.
        names: Of the metrics so far.
        problems: What was skipped or had to be assumed, as sentences for the user.

    Raises:
        RecordingError: From any method, for a step that is none or a log past a limit.

    Examples:
        >>> log = Log()
        >>> for step, reward in [(1, 0.1), (2, 0.2), (1, 0.3)]:
        ...     log.restart_if_behind(step)
        ...     log.add_row(step, {"reward": reward})
        >>> [attempt.metrics()["reward"].values.tolist() for attempt in log.attempts]
        [[0.1, 0.2], [0.3]]
    """

    def __init__(self) -> None:
        self.attempts = [LoggedAttempt()]
        self.algorithm: str | None = None
        self.total_steps: int | None = None
        self.problems: list[str] = []
        self.names: set[str] = set()
        self._guard = _Reporter(self)

    @property
    def last_step(self) -> int | None:
        """The highest step of the latest attempt's metrics and rollouts."""
        return self.attempts[-1].last_step

    def add_row(self, step: int, metrics: Mapping[str, float], time: float | None = None) -> None:
        """The numbers that were logged together, and their Unix time."""
        if not metrics:
            return
        self._reach(step, step)
        rows, names = self.attempts[-1].rows, tuple(metrics)
        if names not in rows and len(rows) >= _MAX_LAYOUTS and len(names) > 1:
            # Names that come in ever new orders or combinations take less room one by one.
            for name, value in metrics.items():
                self.add_row(step, {name: value}, time)
            return
        if names not in rows:
            self._count(names)
            rows[names] = array("d")
        rows[names].fromlist([step, _moment(time) or math.nan, *metrics.values()])

    def add_series(
        self, name: str, steps: ArrayLike, values: ArrayLike, times: ArrayLike | None = None
    ) -> None:
        """Many points of one metric at once. Their arrays have one length, and are not copied."""
        steps, values = np.asarray(steps), np.asarray(values, np.float64)
        if not len(steps):
            return
        self._reach(int(steps.min()), int(steps.max()))
        steps = steps.astype(np.int64, copy=False)
        self._count([name])
        times = np.broadcast_to(np.asarray(math.nan if times is None else times, float), len(steps))
        if (impossible := (times <= 0) | (times >= _LATEST_TIME)).any():
            times = np.where(impossible, math.nan, times)
        self.attempts[-1].series.setdefault(name, []).append(Points(steps, values, times))

    def add_samples(
        self, step: int, samples: Iterable[Mapping[str, Any]], text_left_out: bool = False
    ) -> None:
        """Rollouts, as the dicts that :meth:`Recorder.log_samples` takes."""
        # A budget of nothing marks each rollout that has a text to load as left out.
        text: TextLoader | None = (lambda _: {}) if text_left_out else None
        budget = TextBudget(0 if text_left_out else None)
        if frames := sample_frames(_checked(step), samples, text, budget, self._guard):
            self._reach(step, step)
            self.attempts[-1].sample_frames += frames

    def add_event(
        self, kind: str, step: int | None, message: str = "", time: float | None = None
    ) -> None:
        """A moment, such as a ``"checkpoint"`` with its path as the message."""
        step = None if step is None else _checked(step)
        texts = {"kind": printable(kind), "message": printable(without_secrets(message))}
        self.attempts[-1].events.append({"step": step, "time": _moment(time), **texts})

    def add_phase(self, step: int, name: str, seconds: float, parent: str | None = None) -> None:
        """A phase of which only the length is known. ``parent`` names the one that it is inside."""
        if math.isfinite(seconds) and seconds >= 0:
            key = printable(name), parent and printable(parent)
            lengths = self.attempts[-1].phases.setdefault(key, array("d"))
            lengths.extend((_checked(step), seconds))

    def prefix_metrics(self, prefix: str) -> None:
        """Rename every metric that has been added."""
        self.names = {prefix + name for name in self.names}
        for attempt in self.attempts:
            attempt.series = {prefix + name: added for name, added in attempt.series.items()}
            attempt.rows = {
                tuple(prefix + name for name in names): rows for names, rows in attempt.rows.items()
            }

    def set_config(self, config: Mapping[str, Any]) -> None:
        """Secrets are removed. An attempt without a config has that of the one before."""
        try:
            self.attempts[-1].config = plain_config(config)
        except ValueError as error:
            self.report(f"Skipped the config: {error}")

    def end(self, ending: Ending, error: str | None = None) -> None:
        """Say how the attempt ended. Without this its status is ``unknown``."""
        attempt = self.attempts[-1]
        attempt.ending = ending
        attempt.error = error and printable(without_secrets(shorten(error, MAX_ERROR_CHARACTERS)))

    def restart(self, start_step: int = 0) -> None:
        """Begin a new attempt, unless the latest has neither steps nor an ending.

        Args:
            start_step: The step of the checkpoint that it resumes from, if the log says. What
                older attempts logged at that step stays in view.
        """
        latest = self.attempts[-1]
        if latest.last_step is not None or latest.ending:
            check_attempt_count(len(self.attempts) + 1)
            self.attempts.append(LoggedAttempt(config=latest.config))
        self.attempts[-1].start_step = _checked(start_step)

    def restart_if_behind(self, step: int) -> None:
        """Begin a new attempt if ``step`` is lower than one that the latest has reached."""
        if self.last_step is not None and step < self.last_step:
            self.restart()

    def report(self, problem: str) -> None:
        """Tell the user, once, of something that was skipped or had to be assumed."""
        if len(self.problems) < _MAX_PROBLEMS and printable(problem) not in self.problems:
            is_last = len(self.problems) == _MAX_PROBLEMS - 1
            self.problems.append(
                "Further problems are not listed." if is_last else printable(problem)
            )

    def _reach(self, lowest: int, highest: int) -> None:
        _checked(lowest)
        attempt = self.attempts[-1]
        attempt.last_step = max(_checked(highest), attempt.last_step or 0)

    def _count(self, names: Iterable[str]) -> None:
        self.names.update(names)
        check_name_count(len(self.names))


class _Reporter(Guard):
    """Turns what the recorder would warn of into problems of a log."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def warn(self, site: str, message: str) -> None:
        if site not in self._reported:
            self._reported.add(site)
            self._log.report(message.replace("Could not log", "Could not read", 1))


def check_attempt_count(count: int) -> None:
    if count > MAX_ATTEMPTS:
        raise RecordingError(
            f"It starts over more than {MAX_ATTEMPTS:,} times, which is the limit. Do its steps "
            "come in order?"
        )


def check_name_count(count: int) -> None:
    if count > MAX_METRIC_NAMES:
        raise RecordingError(f"It has more than {MAX_METRIC_NAMES:,} metric names, the limit.")


def _checked(step: int) -> int:
    if not 0 <= step <= MAX_STEP:
        raise RecordingError(f"It has a step outside the range from 0 to {MAX_STEP:,}.")
    return step


def _moment(time: float | None) -> float | None:
    return time if time is not None and 0 < time < _LATEST_TIME else None


def _joined(pieces: list[Points]) -> Points:
    return (
        pieces[0] if len(pieces) == 1 else Points(*map(np.concatenate, zip(*pieces, strict=True)))
    )
