"""Follow a run, and report each finding once."""

import time
from pathlib import Path
from typing import Protocol

from torchrl_obs.doctor.config import ConfigSource, load_config
from torchrl_obs.doctor.findings import Finding, Report
from torchrl_obs.doctor.watch.follower import ENDED, Follower, NotReadyError
from torchrl_obs.doctor.watch.ledger import Ledger, default_path
from torchrl_obs.doctor.watch.notices import (
    Notice,
    ending_notice,
    finding_notices,
    identity,
    restart_notice,
)
from torchrl_obs.doctor.watch.outbox import Outbox
from torchrl_obs.doctor.webhook import Webhook
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.run import Run
from torchrl_obs.run.signal_choice import Overrides


class Audience(Protocol):
    """Whoever is watching."""

    def note(self, message: str) -> None:
        """About the watch itself."""

    def found(self, run: Run, finding: Finding) -> None:
        """A finding that is new, or more severe than it was."""

    def ended(self, run: Run, report: Report) -> None:
        """The run has ended, and this is the report on all of it."""


class Watcher:
    """Tells an audience and a webhook what is new at each :meth:`poll`.

    Args:
        path: What :class:`~torchrl_obs.Run` opens. It need not exist yet.
        state: The file that remembers what was reported. By default it is in the user's home.

    Attributes:
        report: The latest.
    """

    def __init__(
        self,
        path: str,
        audience: Audience,
        *,
        webhook: Webhook | None = None,
        config: ConfigSource = None,
        signals: Overrides | None = None,
        state: Path | None = None,
    ) -> None:
        self._follower = Follower(path, load_config(config), signals or {}, audience.note)
        self._audience = audience
        self._ledger = Ledger(state or default_path(path), audience.note)
        self._outbox = None if webhook is None else Outbox(webhook, self._ledger, audience.note)
        self._attempt: int | None = None
        self._waiting_for: str | None = None
        self.report = Report([], [], [])

    def follow(self, poll_s: float, restart_s: float = 0.0) -> None:
        """Poll until the run has ended, and has not restarted within ``restart_s``."""
        ended_at = None
        while True:
            self.poll()
            has_ended = self._follower.status in ENDED
            ended_at = (ended_at or time.monotonic()) if has_ended else None
            if ended_at and time.monotonic() - ended_at >= restart_s:
                return self._close()
            time.sleep(poll_s)

    def check_once(self) -> None:
        """Like :meth:`poll`, but a run that is not there is an error."""
        try:
            self._look()
        except NotReadyError as error:
            raise RecordingError(str(error)) from None
        self._deliver()
        self._close()

    def poll(self) -> None:
        try:
            self._look()
        except NotReadyError as error:
            if str(error) != self._waiting_for:
                self._audience.note(f"Waiting for the run. {error}")
            self._waiting_for, self._attempt = str(error), None
        self._deliver()

    def _look(self) -> None:
        if (report := self._follower.look()) is not None:
            try:
                self._tell(report)
            except RecordingError as error:  # Its files were replaced at this very moment.
                raise self._follower.start_over(error) from error

    def _tell(self, report: Report) -> None:
        run, status = self._follower.run, self._follower.status
        self.report, self._waiting_for = report, None
        notices = finding_notices(run, report, status in ENDED)
        self._greet(run, sum(f"shown {notice.keys[0]}" in self._ledger for notice in notices))
        self._tell_missed_endings(run)
        for notice in notices:
            keys = [f"shown {key}" for key in notice.keys]
            if notice.finding and keys[0] not in self._ledger:
                self._audience.found(run, notice.finding)
                self._ledger.add(keys)
            self._post(notice)
        if status in ENDED:
            self._post(ending_notice(run, status, report))
            self._ledger.add([f"ended {identity(run, run.attempts()[-1])}"])
            self._audience.ended(run, report)

    def _tell_missed_endings(self, run: Run) -> None:
        """A job may be requeued between two looks. What ended before the first is history."""
        *earlier, latest = run.attempts()
        was_watched = False
        for attempt in earlier:
            name = identity(run, attempt)
            was_watched = was_watched or f"watched {name}" in self._ledger
            if was_watched and attempt.status in ENDED and f"ended {name}" not in self._ledger:
                notice = restart_notice(run, attempt)
                if notice.alert:
                    self._audience.note(notice.alert)
                self._post(notice)
                self._ledger.add([f"ended {name}"])
        self._ledger.add([f"watched {identity(run, latest)}"])

    def _greet(self, run: Run, known: int) -> None:
        previous, self._attempt = self._attempt, run.attempts()[-1].number
        if previous is None:
            earlier = f" Findings that were reported before are not repeated ({known})."
            self._audience.note(f"Watching {run.location}.{earlier if known else ''}")
        elif previous != self._attempt:
            self._audience.note(f"The run has restarted. This is attempt {self._attempt}.")

    def _post(self, notice: Notice) -> None:
        if self._outbox is not None:
            self._outbox.put(notice)

    def _deliver(self) -> None:
        if self._outbox is not None:
            self._outbox.deliver()

    def _close(self) -> None:
        if self._outbox:
            self._audience.note(
                f"Not all alerts were delivered ({len(self._outbox)} left). "
                "Run this again to send them."
            )
