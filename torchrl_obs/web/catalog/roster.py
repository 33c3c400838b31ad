"""The rows of the list of runs: a survey of the folder, and digests that come in over time."""

import dataclasses
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from torchrl_obs.doctor.watch.schedule import Budget, Schedule
from torchrl_obs.run.listing import describe_unreadable
from torchrl_obs.run.location import BEFORE_NAME, Location
from torchrl_obs.text import printable
from torchrl_obs.web.catalog.chore import Chore
from torchrl_obs.web.catalog.digest import Digest, Reader
from torchrl_obs.web.catalog.progress import Progress, progress_of
from torchrl_obs.web.catalog.survey import Entry, Survey

# A log must be read whole, so a larger one is read only when it is opened.
MAX_DIGESTED_BYTES = 256 << 20

_LINGER_S = 30.0


class Row(NamedTuple):
    """One run of the list.

    Attributes:
        format: Of a foreign log.
        error: Why it failed, or cannot be read.
        digest: ``None`` until its records have been read.
    """

    name: str
    progress: Progress
    algorithm: str | None
    format: str | None
    reward: float | None
    updated: float | None
    error: str | None
    digest: Digest | None

    @property
    def kind(self) -> str:
        """The algorithm, or else the log's format."""
        return self.algorithm or (self.format or "").removeprefix("a ").removeprefix("an ")


@dataclasses.dataclass
class _Job:
    digest: Digest | None = None
    schedule: Schedule = dataclasses.field(default_factory=Schedule)
    read: float = -math.inf
    shown: float = -math.inf


class Roster:
    """Reads digests while someone has the list open."""

    def __init__(self, root: Path, survey: Survey) -> None:
        self._survey, self._reader = survey, Reader(root)
        self._chore = Chore(self._digest_one, _LINGER_S, finish=self._reader.close)
        self._jobs: dict[str, _Job] = {}
        self._queue: list[tuple[str, Entry]] = []
        self._planned = -math.inf
        self._shown: list[str] = []
        self._unseen, self._repeats = Budget(share=0.5, saved_s=2), Budget(share=0.1, saved_s=1)
        self._changes = 0
        self._surveyed: object = None

    def rows(self) -> list[Row]:
        self._survey.refresh()
        return [self._row(name, entry) for name, entry in self._runs()]

    def show(self, names: Iterable[str]) -> None:
        """These rows are on a screen, and go first."""
        self._shown = list(names)
        if is_urgent := any(self._digest(name) is None for name in self._shown):
            self._planned = -math.inf
        self._chore.want(at_once=is_urgent)

    def version(self) -> object:
        self._survey.refresh()
        self._chore.want()
        if self._surveyed is not self._survey.entries:
            self._surveyed, self._changes = self._survey.entries, self._changes + 1
        minute = time.time() // 60  # Times are shown as "5 min ago".
        return id(self), self._changes, self._survey.is_complete, self._survey.error, minute

    def close(self) -> None:
        self._chore.close(self._reader.interrupt)

    def _digest(self, name: str) -> Digest | None:
        return job.digest if (job := self._jobs.get(name)) else None

    def _runs(self, with_sources: bool = False) -> Iterator[tuple[str, Entry]]:
        """A log of several runs gives way to those, once their names are known."""
        for name, entry in self._survey.entries.items():
            digest = self._digest(name) if entry.size else None
            if with_sources or not (digest and digest.names):
                yield name, entry
            for part in digest.names if digest else ():
                location = entry.location._replace(run=part)
                yield name + BEFORE_NAME + printable(part), entry._replace(location=location)

    def _row(self, name: str, entry: Entry) -> Row:
        importer, summary, digest = entry.location.importer, entry.summary, self._digest(name)
        if entry.stamp is None:
            digest = Digest()
        elif entry.size > MAX_DIGESTED_BYTES:
            digest = Digest(error="This log is large, so it is read only when you open it.")
        elif importer and digest:
            summary = digest.summary or describe_unreadable(digest.error or "")
        reward = summary["reward"]
        # That is as of the last heartbeat, and a run that was killed went on after it.
        if digest and digest.reward is not None and (reward is None or summary["status"] == "lost"):
            reward = digest.reward
        return Row(
            name,
            progress_of(summary, digest.pace if digest else None),
            summary["algorithm"],
            importer.FORMAT if importer else None,
            reward,
            summary["updated"] or entry.summary["updated"],
            summary["error"],
            digest,
        )

    def _plan(self, now: float) -> None:
        """First the rows on a screen that have no digest, then other such, then the oldest."""
        runs = [
            (name, entry)
            for name, entry in self._runs(with_sources=True)
            if entry.stamp is not None and entry.size <= MAX_DIGESTED_BYTES
        ]
        self._jobs = jobs = {name: self._jobs.get(name) or _Job() for name, _ in runs}
        for name in self._shown:
            if name in jobs:
                jobs[name].shown = now

        def is_due(name: str, entry: Entry) -> bool:
            schedule, is_log = jobs[name].schedule, entry.location.importer is not None
            schedule.see((entry.stamp, entry.summary["status"], entry.summary["step"]), now)
            has_ended = not (entry.is_live or is_log)
            return schedule.is_due(now, has_ended=has_ended, may_stall=entry.is_live)

        def urgency(run: tuple[str, Entry]) -> tuple[bool, float, int]:
            job = jobs[run[0]]
            return job.shown < now - _LINGER_S, job.read, run[1].size

        self._queue = sorted((run for run in runs if is_due(*run)), key=urgency)
        self._planned = now

    def _digest_one(self) -> bool:
        now = time.monotonic()
        if now - self._planned > 1:
            self._plan(now)
        for index, (name, entry) in enumerate(self._queue):
            job = self._jobs[name]
            is_awaited = job.digest is None and job.shown >= now - _LINGER_S
            budget = self._repeats if job.digest else self._unseen
            if is_awaited or budget.allows(now):
                del self._queue[index]
                cost = self._read(job, entry.location, now)
                budget.spend(0.0 if is_awaited else cost, now)
                return True
        return False

    def _read(self, job: _Job, location: Location, now: float) -> float:
        digest, cost = self._reader.read(location)
        job.schedule.note_examined(cost, now)
        job.read = now
        if repr(digest) != repr(job.digest):  # As text, a NaN equals itself.
            job.digest, self._changes = digest, self._changes + 1
        if digest.names:
            self._planned = -math.inf
        return cost
