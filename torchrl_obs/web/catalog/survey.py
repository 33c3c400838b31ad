"""What is in the folder now, as far as names, sizes and writers' states tell."""

import os
import re
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_obs.doctor.watch.schedule import Budget
from torchrl_obs.importers.search import search
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.attempts import is_run
from torchrl_obs.run.foreign import size_and_time
from torchrl_obs.run.listing import (
    describe_status,
    describe_unread,
    describe_unreadable,
    readable_attempts,
)
from torchrl_obs.run.location import Location
from torchrl_obs.text import printable
from torchrl_obs.web.catalog.digest import describe_failure
from torchrl_obs.web.catalog.fence import OutsideError, check_inside, lone_log
from torchrl_obs.web.catalog.stamps import outward_stamp

_PATIENCE_S = 1.0
# Even of a small folder, so that many clients do not each cause one.
_LEAST_COST_S = 0.02
_LIKE_A_LOG = re.compile(r".*(tfevents.*|\.(csv|tsv|jsonl?|parquet|wandb|log|out))", re.DOTALL)


class Entry(NamedTuple):
    """A recording, or a log of one or more runs.

    Attributes:
        summary: As from ``describe_status``.
        stamp: Changes with its files.
        is_live: It may change without its stamp doing so.
        size: Of a log, in bytes.
    """

    location: Location
    summary: dict[str, Any]
    stamp: object = None
    is_live: bool = False
    size: int = 0


class Survey:
    """Looks again when it is asked to, for a small share of the time.

    Attributes:
        entries: By name. A look that finds a change puts a new dict here.
        is_complete: The first look has ended.
        error: Why the folder itself cannot be read.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._budget = Budget(share=0.1, saved_s=1)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._started = 0.0
        self.entries: dict[str, Entry] = {}
        self.is_complete = False
        self.error: str | None = None

    def refresh(self, patience_s: float | None = _PATIENCE_S) -> None:
        """A look that takes longer than ``patience_s`` goes on in the background."""
        with self._lock:
            now = time.monotonic()
            if not (self._thread and self._thread.is_alive()) and self._budget.allows(now):
                self._thread, self._started = threading.Thread(target=self._look, daemon=True), now
                self._thread.start()
            thread, waited = self._thread, now - self._started
        if thread:
            thread.join(None if patience_s is None else max(0.0, patience_s - waited))

    def name_of(self, path: Path) -> str:
        """Printable, so that it comes back from a link or a form as it went."""
        if path != self._root:
            return printable(str(path)[len(str(self._root)) :].lstrip(os.sep))
        # The folder itself goes by its own name, unless something in it does.
        return "." if os.path.lexists(path / path.name) else printable(path.name)

    def _look(self) -> None:
        try:
            entries, self.error = self._found(), None
        except Exception as error:  # noqa: BLE001  The list says so, and the next look may work.
            entries, self.error = {}, describe_failure(error)
        if entries != self.entries:
            self.entries = entries
        if self.is_complete:  # The first look reads every state, and later ones few.
            self._budget.spend(max(_LEAST_COST_S, time.monotonic() - self._started), self._started)
        self.is_complete = True

    def _found(self) -> dict[str, Entry]:
        links_out: list[Path] = []
        if os.path.isfile(self._root):
            locations = [lone_log(self._root)]
        else:
            os.scandir(self._root).close()  # Only folders further down may be unreadable.
            locations = [Location(*found) for found in search(self._root, links_out)]
        locations += [Location(link) for link in links_out if _may_be_a_run(link)]
        entries = {}
        for location in locations:
            name = self.name_of(location.path)
            try:
                entries[name] = self._entry(location, self.entries.get(name))
            except (OSError, RecordingError) as error:
                if isinstance(error, OutsideError) or not _has_vanished(location):
                    entries[name] = Entry(location, describe_unreadable(describe_failure(error)))
        return entries

    def _entry(self, location: Location, known: Entry | None) -> Entry:
        is_settled = known and known.stamp and not (known.is_live or location.importer)
        if known and is_settled and outward_stamp(location.path) == known.stamp:
            return known
        check_inside(location, self._root)
        if location.importer:
            size, modified = size_and_time(location.path)
            return Entry(location, describe_unread(modified), (size, modified), size=size)
        stamp = outward_stamp(location.path)
        attempts = readable_attempts(location.path)
        is_live = any(w.status == "running" for attempt in attempts for w in attempt.writers)
        return Entry(location, describe_status(attempts), stamp, is_live)


def _may_be_a_run(link: Path) -> bool:
    return os.path.isdir(link) or bool(_LIKE_A_LOG.fullmatch(link.name))


def _has_vanished(location: Location) -> bool:
    try:
        return not (location.path.exists() if location.importer else is_run(location.path))
    except OSError:
        return False
