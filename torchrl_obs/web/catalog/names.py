"""From a name in an address to a run in the dashboard's folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from torchrl_obs.importers.search import leads_out
from torchrl_obs.run.attempts import is_run
from torchrl_obs.run.location import ATTEMPT, BEFORE_NAME, Location, run_names
from torchrl_obs.text import printable
from torchrl_obs.web.catalog.fence import check_inside
from torchrl_obs.web.catalog.survey import Survey
from torchrl_obs.web.errors import PageError

_MAX_CHARACTERS = 4096


def find_run(name: str, root: Path, survey: Survey) -> Location:
    """``NAME``, ``FILE::NAME``, and either with ``@N``. A run's own name wins over those meanings.

    Raises:
        PageError: There is no such run. The message does not tell what lies outside ``root``.
        RecordingError: There is one, but it cannot be read.
    """
    if len(name) <= _MAX_CHARACTERS:
        readings: list[tuple[str, int | None]] = [(name, None)]
        if match := ATTEMPT.fullmatch(name):
            readings.append((match[1], int(match[2])))
        # A recording needs no survey, so its page opens as quickly among a thousand as alone.
        for find in (_recording, _surveyed):
            for text, attempt in readings:
                if location := find(text, root, survey):
                    return location._replace(attempt=attempt)
    raise PageError(f"There is no run called {name!r} in the dashboard's folder.", 404)


def _recording(name: str, root: Path, survey: Survey) -> Location | None:
    path = root if printable(name) == survey.name_of(root) else _path(name, root)
    try:
        if path is None or leads_out(path, root) or not is_run(path):
            return None
    except OSError:  # The name is too long, or a folder on the way is closed.
        return None
    check_inside(Location(path), root)
    return Location(path)


def _surveyed(name: str, root: Path, survey: Survey) -> Location | None:
    # Only what a search finds: an importer that is named a file may read the folders around it.
    survey.refresh(patience_s=None)
    entries = survey.entries
    for source, part in _splits(name):
        known = printable(source)
        if known not in entries and (path := _path(source, root)) and not leads_out(path, root):
            known = survey.name_of(Path(os.path.realpath(path)))
        if known in entries:
            check_inside(location := entries[known].location, root)
            if chosen := _part(location, part):
                return chosen
    return None


def _part(location: Location, part: str | None) -> Location | None:
    names = run_names(location)
    if part is None and len(names) < 2:
        return location._replace(run=next(iter(names), None))
    if part is None:
        example = BEFORE_NAME + names[0]
        raise PageError(f"That log holds {len(names):,} runs. Add a name, as in {example}.", 404)
    run = next((name for name in names if printable(name) == printable(part)), None)
    return None if run is None else location._replace(run=run)


def _splits(name: str) -> Iterator[tuple[str, str | None]]:
    yield name, None
    pieces = name.split(BEFORE_NAME, 8)
    for count in range(1, len(pieces)):
        yield BEFORE_NAME.join(pieces[:count]), BEFORE_NAME.join(pieces[count:])


def _path(name: str, root: Path) -> Path | None:
    """The list has no hidden folders, and so no ``..``."""
    parts = name.split(os.sep)
    try:
        is_plain = b"\0" not in os.fsencode(name) and all(part[:1] not in "." for part in parts)
    except UnicodeError:
        return None
    return root / name if is_plain else None
