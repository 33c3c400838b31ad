"""The runs that a dashboard may show, and what it keeps of them between requests."""

import os
import time
from contextlib import suppress
from pathlib import Path

from torchrl_obs.importers.search import leads_out
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.run import Run
from torchrl_obs.run.summary import run_name
from torchrl_obs.web.catalog.checkup import WANTED_FOR_S, Rounds
from torchrl_obs.web.catalog.chore import Chore
from torchrl_obs.web.catalog.fence import OutsideError
from torchrl_obs.web.catalog.names import find_run
from torchrl_obs.web.catalog.open_run import OpenRun
from torchrl_obs.web.catalog.roster import Roster, Row
from torchrl_obs.web.catalog.stamps import GONE, fingerprint
from torchrl_obs.web.catalog.store import Store
from torchrl_obs.web.catalog.survey import Survey
from torchrl_obs.web.errors import PageError

__all__ = ["Catalog", "OpenRun", "Row"]

# Beside the live runs that Prometheus asks about.
MAX_OPEN = 24


class Catalog:
    """The runs under ``folder``. Every method may be called from any thread.

    Attributes:
        survey: What is in the folder.
        roster: The rows of the list of runs.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.survey = Survey(self.folder)
        self.roster = Roster(self.folder, self.survey)
        self._open = Store(MAX_OPEN)
        self._pinned: dict[str, OpenRun] = {}
        self._rounds = Rounds()
        self._doctor = Chore(self._examine_one, WANTED_FOR_S)

    @classmethod
    def holding(cls, run: Run) -> "Catalog":
        """This run, under ``run_name(run)``. Its ``report()`` is never ``None``."""
        catalog, name = cls(run.path), run_name(run)
        catalog._pinned[name] = OpenRun(name, run)
        return catalog

    def open(self, name: str) -> OpenRun:
        """The run that the list calls ``name``, which may end in ``@N``.

        Raises:
            PageError: There is no such run in the folder.
            RecordingError: There is, but it cannot be read.
        """
        run = self._pinned.get(name) or self._open.get(name, lambda: self._opened(name))
        if run.version() == GONE:
            self._pinned.pop(name, None)
            self._open.discard(name)
            run = self._open.get(name, lambda: self._opened(name))
        return run

    def inside(self, path: Path) -> Path:
        """``path``, unless it leads out of the folder."""
        if "\0" in str(path) or leads_out(path, self.folder):
            raise PageError("That is outside the dashboard's folder.", 404)
        return path

    def running(self) -> list[OpenRun]:
        """The runs that are live. They stay open until a later call finds them ended."""
        self.survey.refresh(patience_s=None)
        live = {}
        for name, entry in self.survey.entries.items():
            if entry.summary["status"] == "running":
                with suppress(PageError, RecordingError, OSError):  # It has just been deleted.
                    live[name] = self.open(name)
        self._pinned = live
        return list(live.values())

    def version(self, names: list[str]) -> str:
        """Changes when a page about these runs would, or with no names the list of runs."""
        if not names:
            return fingerprint(self.roster.version())
        return fingerprint([self._watch(name) for name in names[:MAX_OPEN]])

    def close(self) -> None:
        """End the work in the background."""
        self.roster.close()
        self._doctor.close()

    def _opened(self, name: str) -> OpenRun:
        attempt = None
        try:
            location = find_run(name, self.folder, self.survey)
            attempt = location.attempt
            return OpenRun(name, Run(location), self.folder, self._doctor.want)
        except RecordingError as error:
            if isinstance(error, OutsideError) or attempt is not None:
                raise PageError(str(error), 404) from None
            raise

    def _watch(self, name: str) -> object:
        try:
            run = self.open(name)
        except (PageError, RecordingError, OSError):
            return GONE
        run.checkup.watched = now = time.monotonic()
        if now - run.checkup.wanted < WANTED_FOR_S:  # The page that polls shows a report.
            self._doctor.want(run.checkup.want())
        return run.version(), run.checkup.news()

    def _examine_one(self) -> bool:
        return self._rounds.see_one(dict.fromkeys([*self._open.values(), *self._pinned.values()]))
