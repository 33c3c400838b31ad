"""The runs that a dashboard may show, and what it keeps of them between requests."""

import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from torchrl_obs.doctor.diagnosis import examine
from torchrl_obs.doctor.findings import Report
from torchrl_obs.run.listing import describe_status
from torchrl_obs.run.run import Run
from torchrl_obs.run.summary import run_name
from torchrl_obs.web.catalog.progress import Progress, progress_of, recent_pace
from torchrl_obs.web.errors import PageError

_T = TypeVar("_T")


class OpenRun:
    """A run that all requests share. Every method may be called from any thread."""

    def __init__(self, name: str, run: Run) -> None:
        self.name, self.run = name, run
        self.report_error: str | None = None
        self._lock = threading.RLock()
        self._cached: dict[Hashable, tuple[str, Any]] = {}
        self._kept: dict[Hashable, Any] = {}

    def version(self) -> str:
        """Changes when the run's records or status do."""
        return repr([(w.status, w.last_step()) for a in self.run.attempts() for w in a.writers])

    def cached(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """The result of ``compute``, which runs once for each version of the run."""
        with self._lock:
            version = self.version()
            if self._cached.get(key, (None,))[0] != version:
                self._cached[key] = version, compute()
            result: _T = self._cached[key][1]
            return result

    def kept(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """An object that lives as long as the run is open, and keeps itself up to date."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
            result: _T = self._kept[key]
            return result

    def progress(self) -> Progress:
        return progress_of(describe_status(self.run.attempts()), recent_pace(self.run))

    def report(self) -> Report | None:
        """The doctor's latest report. ``None`` while the first is being made."""
        return self.cached("report", lambda: examine(self.run))


class Catalog:
    """The runs under ``folder``."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._open: dict[str, OpenRun] = {}

    @classmethod
    def holding(cls, run: Run) -> "Catalog":
        """Only this run, under ``run_name(run)``. Its ``report()`` is never ``None``."""
        catalog = cls(run.path)
        catalog._open[run_name(run)] = OpenRun(run_name(run), run)
        return catalog

    def open(self, name: str) -> OpenRun:
        """The run that the list calls ``name``, which may end in ``@N``."""
        if name not in self._open:
            self._open[name] = OpenRun(name, Run(self.inside(self.folder / name)))
        return self._open[name]

    def inside(self, path: Path) -> Path:
        """``path``, unless it leads out of the folder."""
        if not path.resolve().is_relative_to(self.folder.resolve()):
            raise PageError("That is outside the dashboard's folder.", 404)
        return path

    def running(self) -> list[OpenRun]:
        """The runs that are live."""
        return [run for run in self._open.values() if run.run.status == "running"]

    def version(self, names: list[str]) -> str:
        """Changes when a page about these runs would, or with no names the list of runs."""
        return repr([self.open(name).version() for name in names])

    def close(self) -> None:
        """End the work in the background."""
