"""One run, and what is kept of it between requests."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TypeVar

from torchrl_obs.doctor.findings import Report
from torchrl_obs.doctor.watch.schedule import Budget
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.listing import describe_status
from torchrl_obs.run.run import Run
from torchrl_obs.web.catalog.checkup import Checkup
from torchrl_obs.web.catalog.fence import check_inside
from torchrl_obs.web.catalog.progress import Progress, progress_of, recent_pace
from torchrl_obs.web.catalog.stamps import GONE, content_stamp, fingerprint, identity
from torchrl_obs.web.catalog.store import Store

_T = TypeVar("_T")

MAX_CACHED = 64

# Only reading a log again takes this long, and that has a budget of its own.
_LONG_LOOK_S = 0.1


class OpenRun:
    """A run that all requests share. Every method may be called from any thread.

    Args:
        root: The folder that its links must not leave.
        call_doctor: Has the doctor come in the background. Without it, ``report`` examines.
    """

    def __init__(
        self,
        name: str,
        run: Run,
        root: Path | None = None,
        call_doctor: Callable[[bool], object] | None = None,
    ) -> None:
        self.name, self.run, self._root, self._call_doctor = name, run, root, call_doctor
        self.checkup = Checkup(run)
        self._cached, self._kept = Store(MAX_CACHED), Store()
        self._identity = None if run.format else identity(run.path)
        self._looking = threading.Lock()
        self._looks = Budget(share=0.02, saved_s=0.2)
        # Each change has every page compute anew, so in the long run there is one in a second.
        self._changes = Budget(share=1, saved_s=5)
        self._version = ""
        self._looked = -math.inf
        self._look()

    def version(self) -> str:
        """Changes with the run's records and status. ``GONE`` if it must be opened anew."""
        asked = time.monotonic()
        if self._looking.acquire(timeout=_LONG_LOOK_S):
            try:
                is_allowed = self._looks.allows(asked) and self._changes.allows(asked)
                if is_allowed and self._looked < asked and self._version != GONE:
                    self._look()
            except (RecordingError, OSError):
                self._version = GONE
            finally:
                self._looking.release()
        return self._version

    def cached(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """The result of ``compute``, which runs once for each version of the run."""
        self.version()
        return self._cached.get(key, compute)

    def kept(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """An object that lives as long as the run is open, and keeps itself up to date."""
        return self._kept.get(key, make)

    def progress(self) -> Progress:
        def read() -> Progress:
            return progress_of(describe_status(self.run.attempts()), recent_pace(self.run))

        return self.cached(Progress, read)

    def report(self) -> Report | None:
        """The doctor's latest report. ``None`` while the first is being made, or if that failed."""
        if self._call_doctor is None:
            return self.cached(Report, self.checkup.examine_here)
        self._call_doctor(self.checkup.want())
        return self.checkup.latest()

    @property
    def report_error(self) -> str | None:
        """Why the doctor's latest look failed."""
        return self.checkup.error

    def _look(self) -> None:
        self._looked = started = time.monotonic()
        spent = time.thread_time()
        if self._root:
            check_inside(self.run.location, self._root)
        if self._identity and identity(self.run.path) != self._identity:
            raise RecordingError(f"{self.run.path} was replaced.")
        version = fingerprint([self._identity, content_stamp(self.run.attempts())])
        if version != self._version:
            self._cached.expire()
            self._version = version
            self._changes.spend(1, started)
        self._looks.spend(min(_LONG_LOOK_S, time.thread_time() - spent), started)
