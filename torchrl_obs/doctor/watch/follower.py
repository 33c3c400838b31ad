"""Keep a report on a run up to date, at little cost."""

import os
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import get_args

from torchrl_obs.doctor.config import Config
from torchrl_obs.doctor.diagnosis import examine
from torchrl_obs.doctor.findings import Report
from torchrl_obs.doctor.watch.schedule import Schedule
from torchrl_obs.doctor.watch.silence import Silence
from torchrl_obs.importers.search import search
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.recording.state import Ending
from torchrl_obs.run.attempts import RunStatus, is_run
from torchrl_obs.run.location import recognise, run_names
from torchrl_obs.run.run import Run
from torchrl_obs.run.signal_choice import Overrides, checked_overrides

ENDED = (*get_args(Ending), "lost")


class NotReadyError(Exception):
    """There is no run to read, but one may come."""


class Follower:
    """A look at a run that has not moved reads its state and the end of one journal.

    Args:
        warn: Told of a metric in ``signals`` that the run has not logged yet.

    Attributes:
        status: As of the latest report.
    """

    def __init__(
        self, path: str, config: Config, signals: Overrides, warn: Callable[[str], object]
    ) -> None:
        self._path, self._config, self._signals = path, config, checked_overrides(signals)
        self._in_use, self._warn = self._signals, warn
        self._run: Run | None = None
        self._schedule = Schedule()
        self._silence = Silence(config)
        self.status: RunStatus = "unknown"

    @property
    def run(self) -> Run:
        assert self._run
        return self._run

    def look(self) -> Report | None:
        """A new report, if one is due.

        Raises:
            NotReadyError: The run has not begun, or its files are being replaced.
            RecordingError: No waiting would help.
        """
        try:
            return self._look()
        except (RecordingError, OSError) as error:
            is_final = self._run is not None and self.status in ENDED
            if is_final or not _may_become_a_run(Path(os.path.expanduser(self._path))):
                raise
            raise self.start_over(error) from error

    def start_over(self, cause: Exception) -> NotReadyError:
        """Have the next look open the run again."""
        self._run, self._schedule = None, Schedule()
        self.status, self._in_use = "unknown", self._signals
        return NotReadyError(str(cause))

    def _look(self) -> Report | None:
        is_first = self._run is None
        self.status = "unknown"
        self._run = run = self._run or Run(self._path, signals=self._in_use)
        # Before the records, so that the report on a run that has ended covers all of it.
        attempts = run.attempts()
        if not attempts:
            raise RecordingError(f"{run.path} has no attempt yet.")
        self.status, now = attempts[-1].status, time.monotonic()
        position = attempts[-1].lead.info.id, self.status, attempts[-1].lead.last_step()
        if self._schedule.see(position, now):
            self._silence.note_progress(run, is_first)
        if not (is_first or self._schedule.is_due(now, has_ended=self.status in ENDED)):
            return None
        # A metric that is missing from a run which was over at first sight is a typo.
        if self._signals and not (is_first and self.status in ENDED):
            self._run = run = self._with_logged_signals(run)
        started = time.process_time()
        report = examine(run, self._config)
        cost = 0 if is_first else time.process_time() - started  # The first reads all the files.
        self._schedule.note_examined(cost, now)
        return self._silence.added_to(report, run) if self.status == "unknown" else report

    def _with_logged_signals(self, run: Run) -> Run:
        """An evaluation that has not come yet must not keep the other checks from running."""
        names = run.metric_names()
        logged = {s: [n for n in chosen if n in names] for s, chosen in self._signals.items()}
        if logged == self._in_use:
            return run
        for signal, chosen in self._in_use.items():
            for name in set(chosen).difference(names):
                self._warn(f"The run has no metric {name!r} to read {signal} from yet.")
        self._in_use = logged
        return Run(self._path, signals=logged)


def _may_become_a_run(path: Path) -> bool:
    """A source of several runs never will, nor a recording that this release refuses."""
    try:
        if is_run(path):
            Run(path)
        elif found := path.exists() and recognise(path):
            return len(run_names(found)) < 2
        return not path.is_dir() or len(list(islice(search(path), 2))) < 2
    except (RecordingError, OSError):
        return not is_run(path)
