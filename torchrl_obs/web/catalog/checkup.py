"""The doctor's standing report on an open run."""

import math
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from torchrl_obs.doctor.diagnosis import examine
from torchrl_obs.doctor.findings import Report
from torchrl_obs.doctor.watch.schedule import Budget, Schedule
from torchrl_obs.guard import log
from torchrl_obs.run.run import Run
from torchrl_obs.text import printable
from torchrl_obs.web.catalog.digest import describe_failure
from torchrl_obs.web.catalog.stamps import GONE

if TYPE_CHECKING:
    from torchrl_obs.web.catalog.open_run import OpenRun

# Long enough to span two scrapes of Prometheus.
WANTED_FOR_S = 300.0

_FIRST_WAIT_S = 0.05
# No page waits for the first report on a run this long, and its charts get the GIL first.
_MANY_STEPS = 20_000
_HEAD_START_S = 0.3
_WATCHED_FOR_S = 10.0
# Of a core, for all reports but each run's first.
_REPEATS_SHARE = 0.1


class Checkup:
    """Requests say what they want and read the outcome. One thread examines.

    Attributes:
        wanted: When a report was last asked for.
        watched: When a browser last showed the run.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._schedule = Schedule()
        self._has_outcome = threading.Event()
        self._first_wanted = math.inf
        self._is_live = self._may_stall = True
        states = (writer.state for attempt in run.attempts() for writer in attempt.writers)
        self._is_long = any((s.last_step or 0) - (s.first_step or 0) > _MANY_STEPS for s in states)
        self.report: Report | None = None
        self.error: str | None = None
        self.wanted = self.watched = self.examined = -math.inf

    @property
    def is_new(self) -> bool:
        return not self._has_outcome.is_set()

    def want(self) -> bool:
        """Whether the first report is still to come."""
        self.wanted = time.monotonic()
        self._first_wanted = min(self._first_wanted, self.wanted)
        return self.is_new

    def latest(self) -> Report | None:
        """All the calls of a page together wait only briefly for the first."""
        if not self._is_long:
            self._has_outcome.wait(max(0, self._first_wanted + _FIRST_WAIT_S - time.monotonic()))
        return self.report

    def news(self) -> object:
        """Differs between outcomes that a page would show differently."""
        report = self.report
        return self.error, report and (list(map(str, report.findings)), report.not_checked)

    def is_due(self, version: str, now: float) -> bool:
        if self._is_long and now < self._first_wanted + _HEAD_START_S:
            return False
        self._schedule.see(version, now)
        return self._schedule.is_due(now, has_ended=not self._is_live, may_stall=self._may_stall)

    def examine_here(self) -> Report:
        self.report = examine(self._run)
        return self.report

    def renew(self, now: float) -> float:
        """Examine the run, and give the seconds of a core that count against budgets."""
        started = time.thread_time()
        try:
            attempts = self._run.attempts()
            statuses = {writer.status for attempt in attempts for writer in attempt.writers}
            self._is_live = not statuses.isdisjoint(("running", "unknown"))
            self._may_stall = "running" in statuses
            self.examine_here()
            self.error = None
        except Exception as error:  # noqa: BLE001  The page says so, and other runs go on.
            if (cause := describe_failure(error)) != self.error:
                log.warning(
                    "torchrl_obs: %s", printable(f"Cannot examine {self._run.path}. {cause}")
                )
            self.error = cause
        cost = 0.0 if self.is_new else time.thread_time() - started  # The first reads all files.
        self._schedule.note_examined(cost, now)
        self.examined = now
        self._has_outcome.set()
        return cost


class Rounds:
    """Decides which open run the doctor sees next."""

    def __init__(self) -> None:
        self._repeats = Budget(_REPEATS_SHARE, saved_s=0.5)

    def see_one(self, runs: Iterable["OpenRun"]) -> bool:
        """Runs on a screen go first, then those with no report, then the longest unseen."""
        now = time.monotonic()

        def urgency(run: "OpenRun") -> tuple[bool, float]:
            return now - run.checkup.watched > _WATCHED_FOR_S, run.checkup.examined

        wanted = [run for run in runs if now - run.checkup.wanted < WANTED_FOR_S]
        for run in sorted(wanted, key=urgency):
            if run.checkup.is_new or self._repeats.allows(now):
                version = run.version()
                if version != GONE and run.checkup.is_due(version, now):
                    self._repeats.spend(run.checkup.renew(now), now)
                    return True
        return False
