"""Log to a run from a Ray actor."""

import os
import sys
import threading
import uuid
from typing import Any, NamedTuple

from torchrl_obs.guard import DeferredGuard, Guard
from torchrl_obs.logger.calls import LoggingCalls
from torchrl_obs.logger.remote.actors import in_this_process
from torchrl_obs.logger.remote.courier import Courier
from torchrl_obs.logger.remote.letters import Sender, fix_texts
from torchrl_obs.logger.reports import CollectionReport, Report
from torchrl_obs.logger.settings import Settings
from torchrl_obs.logger.steps import Steps
from torchrl_obs.logger.summary import summarize
from torchrl_obs.logger.tensors import Metrics
from torchrl_obs.recording.endings import ending_of
from torchrl_obs.recording.layout import Guest
from torchrl_obs.recording.state import this_process
from torchrl_obs.relay.ray_mailbox import RayMailbox, at_actor_exit, ray_is_up


class _Line(NamedTuple):
    address: str
    name: str


# All copies of a handle in one process share these, so a task may be given one at every call.
_guards: dict[_Line, Guard] = {}
_senders: dict[_Line, Sender] = {}
_couriers: dict[_Line, Courier] = {}
_connecting = threading.Lock()


class Handle(LoggingCalls):
    """Has the calls of :class:`PostTrainingLogger`. Get one from its ``handle()``.

    A call with no ``step`` belongs to the run's latest training step at that time. It returns its
    own metrics at once, and a thread sends them on.
    """

    def __init__(self, address: str, name: str, settings: Settings) -> None:
        self._line, actors = _Line(address, name), in_this_process(address)
        self._keep_alive = actors
        guard = _guards.setdefault(self._line, Guard(settings.strict))
        super().__init__(settings, guard, actors.steps if actors else Steps(), None)

    def __reduce__(self) -> tuple[Any, ...]:
        if actors := in_this_process(self._line.address):
            actors.start()
        return Handle, (*self._line, self._settings)

    def flush(self) -> None:
        """Wait, for a bounded time, until what was logged has left this process."""
        if courier := _couriers.get(self._line):
            courier.flush()

    def close(self) -> None:
        """Flush, and tell the run that this process is done, so that its silence is no news."""
        self.flush()
        if courier := _couriers.pop(self._line, None):
            courier.close(*ending_of(sys.exception()))

    def _submit(self, report: Report, step: int | None, when: float | None = None) -> Metrics:
        if actors := in_this_process(self._line.address):
            return actors.submit(report, step, when)
        if isinstance(report, CollectionReport) and report.interval and step is None:
            report.interval.steps = report.interval.new_steps = {}  # Only the logger knows them.
        if ray_is_up():
            fix_texts(report, self._settings, 1, self._guard)
            self._courier().send(report, step, when)
        else:
            self._guard.fail(
                "no Ray",
                f"What the handle {self._line.name!r} logs here is lost, as this process is not "
                "connected to Ray. One that can see run_dir may log to it with join=True.",
            )
        # The logger reports what the summary leaves out.
        return summarize([report], self._settings, DeferredGuard()).metrics

    def _courier(self) -> Courier:
        with _connecting:
            if self._line not in _senders:
                guest = Guest(0, self._line.name, this_process())
                is_actor = at_actor_exit(self.close)
                _senders[self._line] = Sender(uuid.uuid4().hex, guest, is_watched=is_actor)
            if self._line not in _couriers:
                sender, post = _senders[self._line], RayMailbox(self._line.address).post
                _couriers[self._line] = Courier(sender, post, "the run's logger", self._guard)
            return _couriers[self._line]


os.register_at_fork(after_in_child=_couriers.clear)
os.register_at_fork(after_in_child=_senders.clear)
