"""From what a user types to the recording or the log that it names."""

import os
import re
import shlex
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from torchrl_obs.importers.base import Importer, Source
from torchrl_obs.importers.search import search
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.attempts import is_run

BEFORE_NAME = "::"
ATTEMPT = re.compile(r"(.+)@([0-9]{1,18})", re.DOTALL)

_CHOICES_SHOWN = 5
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz", ".xlsx", ".xls", ".ods")


class Location(NamedTuple):
    """Where a run is.

    Attributes:
        importer: ``None`` for a recording.
        run: Its name, in a source that holds several.
        attempt: The one that was asked for.
    """

    path: Path
    importer: Importer | None = None
    run: str | None = None
    attempt: int | None = None

    @property
    def source(self) -> Source:
        return Source(self.path, run=self.run)

    def __str__(self) -> str:
        """As a user would type it."""
        name = "" if self.run is None else BEFORE_NAME + self.run
        return f"{self.path}{name}{'' if self.attempt is None else f'@{self.attempt}'}"

    def __fspath__(self) -> str:
        """So that it can be given wherever what a user types can."""
        return str(self)


def locate(argument: str | os.PathLike[str]) -> Location:
    """``PATH``, ``PATH::NAME`` for one of its runs, and either with ``@N`` for one attempt.

    Raises:
        RecordingError: It names no run, or several. The message says what there is.
    """
    if isinstance(argument, Location):
        return argument
    text = os.path.expanduser(argument)
    path, name, attempt = text, None, None
    if not os.path.exists(path) and os.path.exists(text.partition(BEFORE_NAME)[0]):
        path, _, name = text.partition(BEFORE_NAME)
    elif not os.path.exists(path) and (match := ATTEMPT.fullmatch(text.rstrip("/"))):
        path, attempt = match[1], int(match[2])
    found = _only_source(Path(path))
    names = run_names(found)
    if name is not None and name not in names and (match := ATTEMPT.fullmatch(name)):
        name, attempt = match[1], int(match[2])
    run = _chosen(found, names, name)
    return found._replace(path=found.path.absolute(), run=run, attempt=attempt)


def recognise(path: Path) -> Location | None:
    """The recording or the log that is at this very path."""
    if is_run(path):
        return Location(path)
    from torchrl_obs.importers.registry import importer_of

    importer = importer_of(Source(path))
    return Location(path, importer) if importer else None


def run_names(location: Location) -> list[str]:
    if location.importer is None:
        return []
    from torchrl_obs.importers import registry

    return registry.run_names(location.importer, location.source)


def _only_source(path: Path) -> Location:
    if not os.path.exists(path):
        raise RecordingError(f"{path.absolute()} does not exist.")
    if found := recognise(path):
        return found
    below = list(islice(search(path), _CHOICES_SHOWN + 1)) if path.is_dir() else []
    if len(below) > 1:
        raise RecordingError(
            f"{path} holds several runs. {_choices(path, [f.path for f in below])}"
        )
    if not below:
        raise RecordingError(_nothing_at(path))
    return Location(*below[0])


def _chosen(found: Location, names: list[str], name: str | None) -> str | None:
    if name in names:
        return name
    if name is None and len(names) < 2:
        return next(iter(names), None)
    choices = _choices(found.path, [found._replace(run=other) for other in names])
    if name is None:
        raise RecordingError(f"{found.path} holds {len(names):,} runs. {choices}")
    cure = choices if names else f"It holds one run, so leave out {BEFORE_NAME}{name}."
    raise RecordingError(f"{found.path} has no run called {name!r}. {cure}")


def _choices(path: Path, runs: list[Path] | list[Location]) -> str:
    shown = ", ".join(shlex.quote(str(run)) for run in runs[:_CHOICES_SHOWN])
    more = ", ..." if len(runs) > _CHOICES_SHOWN else ""
    return f"`torchrl-obs ls {shlex.quote(str(path))}` lists them. Name one: {shown}{more}"


def _nothing_at(path: Path) -> str:
    from torchrl_obs.importers.registry import importers

    if path.suffix.lower() in _PACKED:
        cure = " Unpack an archive first, and save a workbook as CSV."
    elif path.is_file() and not path.stat().st_size:
        cure = " The file is empty."
    elif not (path.is_file() or path.is_dir()):
        cure = " A pipe cannot be read. Save its output to a file."
    else:
        cure = " A table needs a header with a column such as step or reward."
    formats = ", ".join(importer.FORMAT for importer in importers())
    return f"{path} holds no recording, and none of these: {formats}.{cure}"
