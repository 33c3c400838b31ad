"""Hand what was measured, here or in other processes, to the backends and the recording."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torchrl_obs.arguments import ImpliedStep
from torchrl_obs.doctor.supervisor import Supervisor
from torchrl_obs.guard import Guard
from torchrl_obs.logger.backends import Backends
from torchrl_obs.logger.batch_views import BatchViews
from torchrl_obs.logger.recorders import Recorders
from torchrl_obs.logger.remote.letters import Sender
from torchrl_obs.logger.reports import (
    EventReport,
    PhaseReport,
    Report,
    RolloutsReport,
    TextReport,
    TrainingReport,
)
from torchrl_obs.logger.settings import Settings
from torchrl_obs.logger.summary import Summary, summarize
from torchrl_obs.logger.tensors import Metrics
from torchrl_obs.recording.recorder import Recorder
from torchrl_obs.recording.state import Ending

Part = tuple[Sender | None, Report]
"""A report, and who made it. ``None`` is this process."""

_publishers: "weakref.WeakSet[Publisher]" = weakref.WeakSet()


class Publisher:
    """The outputs of a logger. Any thread may use it, and it serves one at a time.

    Args:
        loggers: What the user passed as ``logger``.
        open_recorder: Starts the recording in ``run_dir`` for a ``rank``, if there is to be one.
        settings: The logger's.
        guard: Reports an output that fails.
        doctor: Sees every metric.
        config: For the backends.
        start_step: From which the backends replace what they hold, or 0.
    """

    def __init__(
        self,
        loggers: Any,
        open_recorder: Callable[..., Recorder] | None,
        settings: Settings,
        guard: Guard,
        doctor: Supervisor,
        *,
        config: dict[str, Any],
        start_step: int,
    ) -> None:
        is_list = isinstance(loggers, Sequence) and not isinstance(loggers, str)
        if not is_list or hasattr(loggers, "log_metrics"):
            loggers = [] if loggers is None else [loggers]
        self.backends = Backends([one for one in loggers if not isinstance(one, Recorder)], guard)
        self._recorders = Recorders([one for one in loggers if isinstance(one, Recorder)])
        self.has_outputs = bool(loggers or open_recorder)
        self.is_open = False
        self._settings, self._guard, self._doctor = settings, guard, doctor
        self._open_recorder, self._config, self._start_step = open_recorder, config, start_step
        self._recorder: Recorder | None = None
        self._views = BatchViews(self.backends, guard, settings.shown_rollouts)
        self._lock = threading.RLock()
        _publishers.add(self)

    def open(self, rank: int | None) -> None:
        """Start the outputs, unless that is done."""
        if self.is_open:
            return
        self.is_open = True
        if self._open_recorder:
            self._recorder = self._open_recorder(rank=rank)
            self._recorders.own.append(self._recorder)
        self.backends.start(self._start_step)
        if self._config:
            self.backends.config(self._config)

    def publish(self, report: Report, step: int, sender: Sender | None = None) -> Metrics:
        """Publish a report that is merged with no other."""
        summary = summarize([report], self._settings, self._guard)
        with self._lock:
            self.record_moment(report, step, sender)
            self.publish_summary(summary, [(sender, report)], step)
        return summary.metrics

    def record_moment(self, report: Report, step: int, sender: Sender | None) -> None:
        """Record a phase for the process that had it, or publish an event or a text."""
        with self._lock:
            if isinstance(report, PhaseReport):
                for recorder in self._recorders.of(sender):
                    recorder.log_phase(report.phase, step)
            elif isinstance(report, EventReport):
                self.backends.event(report.kind, report.message, step)
                for recorder in self._recorders.of(sender):
                    recorder.log_event(report.kind, step, report.message)
            elif isinstance(report, TextReport):
                self.backends.text(report.name, report.text, step)
                for recorder in self._recorders.of(sender):
                    recorder.log_event(report.name, step, report.text)

    def publish_summary(self, summary: Summary, parts: Sequence[Part], step: int) -> None:
        sender, first = parts[0]
        with self._lock:
            if summary.table is not None and summary.table.count:
                self.record_rollouts(summary, parts, step)
                if self.backends:
                    self._views.send(summary.table, step, fresh=isinstance(first, RolloutsReport))
            if not summary.metrics:
                return
            self.backends.scalars(summary.metrics, step)
            if not isinstance(first, PhaseReport):  # A recording has each process's own times.
                # An actor's step may be old, and must not count as where this attempt began.
                is_aside = sender and sender.guest.name and not isinstance(first, TrainingReport)
                for recorder in self._recorders.own:
                    recorder.log_metrics(summary.metrics, ImpliedStep(step) if is_aside else step)
            self._doctor.observe(step, summary.metrics)

    def record_rollouts(self, summary: Summary, parts: Sequence[Part], step: int) -> None:
        sources = [
            (s, r.table.count) for s, r in parts if isinstance(r, RolloutsReport) and r.table
        ]
        if sources and summary.table and self._recorders.own:
            cure = "Check the batch's ids and prompts."
            with self._lock, self._guard("the rollouts to the recording", cure):
                self._recorders.log_rollouts(
                    summary.table, summary.groups, sources, step, self._settings.max_new_tokens
                )

    def end_guest(self, sender: Sender, ending: Ending, error: str | None) -> None:
        with self._lock:
            if error:  # The cause of a failure is kept even if the process logged nothing else.
                self._recorders.of(sender)
        self._recorders.end_guest(sender.id, ending, error)

    def flush(self) -> None:
        if self.is_open:
            with self._lock:
                self.backends.flush()
            for recorder in self._recorders.own:
                recorder.flush()

    def close(self, ending: Ending, error: str | None) -> None:
        try:
            self.flush()
        finally:
            self._recorders.end_guests()
            if self._recorder:
                self._recorder.close(ending, error)


def _renew_locks() -> None:
    for publisher in _publishers:
        publisher._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
