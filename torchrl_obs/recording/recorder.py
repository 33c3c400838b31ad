"""Record a run from any training loop, with no torch."""

import copy
import functools
import os
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from torchrl_obs.arguments import optional, step_or_latest, whole_number
from torchrl_obs.config import plain_config, without_secrets
from torchrl_obs.guard import Guard
from torchrl_obs.recording import records
from torchrl_obs.recording.endings import chosen_ending, ending_of
from torchrl_obs.recording.environment import describe_environment
from torchrl_obs.recording.frames import frame
from torchrl_obs.recording.layout import FOLDER, Guest, Stream
from torchrl_obs.recording.samples import TextLoader, sample_frames
from torchrl_obs.recording.spans import span
from torchrl_obs.recording.state import Ending
from torchrl_obs.recording.text_budget import TextBudget
from torchrl_obs.recording.values import MetricNames
from torchrl_obs.recording.writer import Writer
from torchrl_obs.text import printable, shorten

MAX_TEXTS_PER_STEP = 64
MAX_MESSAGE_CHARACTERS = 1 << 20

_recorders: "weakref.WeakSet[Recorder]" = weakref.WeakSet()


class Recorder:
    """Writes metrics, rollouts, events and phases to a run directory that :class:`Run` reads.

    A record whose call has returned survives ``kill -9``. Calls are safe from any thread and from
    forked children. Bad input or a failing disk costs a warning, never the run. ``step=None``
    means the latest step of :meth:`log_step`.

    Args:
        run_dir: Opening an existing run starts a new attempt, which replaces older ones from its
            first step on.
        algorithm: A name, such as ``"grpo"``.
        trainer_config: A mapping, OmegaConf config, dataclass or namespace. Secrets are removed.
        rank: Defaults to the ``RANK`` variable, or 0. Other ranks join rank 0's attempt.
        join: Add to the current attempt and hide nothing, as an evaluation job does.
        start_step: The step of the checkpoint that the run resumes from. What older attempts
            logged at that step stays in view, unless this one logs it again.
        total_steps: The planned last step, for progress.
        job_url: An http or https link to the job. Defaults to ``TORCHRL_OBS_JOB_URL``.
        max_texts_per_step: Of how many rollouts a step to keep the text. ``None`` keeps all.
        strict: Raise on a failure, instead of warning.

    Examples:
        >>> import tempfile
        >>> from torchrl_obs import Recorder, Run
        >>> run_dir = tempfile.mkdtemp()
        >>> with Recorder(run_dir, algorithm="grpo") as rec:
        ...     rec.log_step(1, reward_mean=0.25)
        ...     rec.log_samples(1, [{"completion_text": "4", "reward_total": 1.0}])
        >>> Run(run_dir).metrics().to_pylist()
        [{'step': 1, 'reward_mean': 0.25}]
    """

    def __init__(
        self,
        run_dir: str | os.PathLike[str],
        algorithm: str | None = None,
        trainer_config: Any = None,
        rank: int | None = None,
        join: bool = False,
        *,
        start_step: int = 0,
        total_steps: int | None = None,
        job_url: str | None = None,
        max_texts_per_step: int | None = MAX_TEXTS_PER_STEP,
        strict: bool = False,
    ) -> None:
        count = functools.partial(whole_number, minimum=0)
        self._guard = Guard(strict)
        self._budget = TextBudget(optional(count, "max_texts_per_step", max_texts_per_step))
        self._names = MetricNames(self._guard)
        self._step: int | None = count("start_step", start_step) or None
        rank = count("rank", launcher_rank() if rank is None else rank)
        description = {
            "algorithm": None if algorithm is None else printable(str(algorithm)),
            "start_step": self._step or 0,
            "total_steps": optional(count, "total_steps", total_steps),
            "job_url": _job_url(job_url or os.environ.get("TORCHRL_OBS_JOB_URL")),
            "config": {} if trainer_config is None else plain_config(trainer_config),
        }
        is_main = rank == 0 and not join
        if is_main:
            description["environment"] = describe_environment()
        recording = Path(os.path.expanduser(run_dir)).absolute() / FOLDER
        self._writer = Writer(
            recording,
            self._guard,
            rank,
            description if is_main else None,
            provisional=None if rank and not join else False,
        )
        self._writer.open()
        self._follows_restarts = join
        _recorders.add(self)

    def log_step(self, step: int | None = None, /, **metrics: Any) -> None:
        """Record numbers under their keywords. NumPy and tensor scalars count, ``None`` does not.

        Dicts and lists are flattened, with ``/`` in the names. Steps may repeat and go back.
        """
        if step is None:  # It is positional so that a dict of metrics may hold "step" too.
            step = metrics.pop("step", None)
        step = self._step = step_or_latest(step, self._step, self._guard)
        self._log_row(metrics, step)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Like :meth:`log_step`, for a mapping. It does not move the latest step."""
        self._log_row(metrics, self._resolve(step))

    def log_samples(
        self,
        step: int | None,
        samples: Iterable[Mapping[str, Any]],
        *,
        load_text: TextLoader | None = None,
    ) -> None:
        """Record the numbers of all these rollouts, and the text of some.

        Args:
            step: The x value.
            samples: Dicts with any of ``system_text``, ``prompt_text``, ``thinking_text``,
                ``completion_text``, ``turns`` (chat messages), ``reward_total``,
                ``reward_components``, ``advantage``, ``group_id``, ``prompt_id``,
                ``completion_len``, ``truncated`` and ``policy_version``. Other keys are metadata.
            load_text: Gives the text keys of the sample at an index. It is called only for those
                whose text is kept, which spares decoding the rest.
        """
        step = self._resolve(step)
        with self._guard("the rollouts", "Pass a list of dicts."):
            if frames := sample_frames(step or 0, samples, load_text, self._budget, self._guard):
                self._append("samples", step, b"".join(frames))

    def log_event(self, kind: str, step: int | None = None, message: str = "") -> None:
        """Record a moment, such as a checkpoint. Secrets are removed from the message."""
        with self._guard("an event", "Pass strings."):
            text = event_message(message)
            event = records.Event(_plain(self._resolve(step)), time.time(), self._name(kind), text)
            self._append("events", None, frame(records.encode(event)))

    @contextmanager
    def phase(self, name: str, step: int | None = None) -> Iterator[None]:
        """Record a block as a span on the timeline, and its length as ``time/<name>_s``.

        Phases nest. With no ``step`` it belongs to the latest one when the block starts. Before
        the first step it gives only the span. While the Torch Profiler runs, it is also a range in
        the trace.
        """
        step = self._resolve(step)
        with span(self._name(name), lambda phase: self.log_phase(phase, step)):
            yield

    @contextmanager
    def span(self, name: str, step: int | None = None) -> Iterator[None]:
        """Like :meth:`phase`, without the metric."""
        step = self._resolve(step)
        with span(self._name(name), lambda phase: self._log_span(phase, step)):
            yield

    def log_phase(self, phase: records.Phase, step: int | None) -> None:
        """Record a block that was timed elsewhere.

        :meta private:
        """
        self._log_span(phase, step)
        if step is not None:
            self._log_row({f"time/{phase.name}_s": phase.duration_s}, step)

    def for_guest(self, guest: Guest) -> Self:
        """A recorder that writes on behalf of a process that cannot reach the run's folder.

        The two share their limits on text and names.

        :meta private:
        """
        other = copy.copy(self)
        other._writer, other._follows_restarts = self._writer.for_guest(guest), False
        return other

    def flush(self) -> None:
        """Make the records survive a power cut too. The heartbeat does so every five seconds."""
        self._writer.flush()

    def close(self, status: Ending | None = None, error: str | None = None) -> None:
        """End the run as ``"finished"``, ``"failed"``, ``"cancelled"`` or ``"halted"``.

        With no ``status`` it is the one that fits the exception being handled, if there is one. A
        ``with`` block, or the end of the process, does the same.
        """
        self._writer.end(*chosen_ending(status, error))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(*ending_of(error))

    def _log_span(self, phase: records.Phase, step: int | None) -> None:
        phase.step = _plain(step)
        self._append("phases", step, frame(records.encode(phase)))

    def _log_row(self, metrics: Mapping[str, Any], step: int | None) -> None:
        """With no step the row goes to step 0, but does not replace older attempts from there."""
        try:
            layout = self._names.layouts[tuple(metrics)]
            payload = layout.pack(layout.id, step or 0, time.time(), *metrics.values())
        except Exception:  # noqa: BLE001  New names or an odd value, which the slow path reports.
            accepted = None
            with self._guard("the metrics", "Pass a mapping of names to numbers."):
                accepted = self._names.accept(metrics)
            if accepted is None:
                return
            layout, metrics = accepted
            payload = layout.pack(layout.id, step or 0, time.time(), *metrics.values())
        for name in layout.rewards:
            if (step or 0) >= (self._writer.state.last_step or 0):
                self._writer.state.rewards[name] = float(metrics[name])
        self._append("metrics", step, frame(payload), layout.declaration)

    def _append(self, stream: Stream, step: int | None, frames: bytes, names: bytes = b"") -> None:
        old = self._writer
        if self._follows_restarts and not old.state.ending and old.is_superseded():
            # In the old attempt, the new one would hide these records.
            self._writer = Writer(old.recording, self._guard, old.rank, None)
            old.end("finished", None)
        self._writer.append(stream, step, frames, names)

    def _resolve(self, step: Any) -> int | None:
        return step_or_latest(step, self._step, self._guard)

    def _name(self, name: Any) -> str:
        with self._guard("the name of an event or phase", "Pass a string."):
            return str(name)
        return type(name).__name__


def event_message(message: object) -> str:
    return without_secrets(shorten("" if message is None else str(message), MAX_MESSAGE_CHARACTERS))


def launcher_rank() -> int:
    """Some launchers say -1 for a process that runs alone."""
    return max(0, int(os.environ.get("RANK") or 0))


def _plain(step: int | None) -> int | None:
    return None if step is None else int(step)


def _job_url(url: str | None) -> str | None:
    if url and not url.startswith(("http://", "https://")):
        raise ValueError(
            f"job_url must start with http:// or https://, got {without_secrets(url)!r}."
        )
    return printable(without_secrets(url)) if url else None


def _join_after_fork() -> None:
    """A child gets files of its own, when it first logs."""
    for recorder in _recorders:
        recorder._writer = recorder._writer.for_forked_child()


os.register_at_fork(after_in_child=_join_after_fork)
