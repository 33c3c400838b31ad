"""Keep readers inside the dashboard's folder, whatever links it holds."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from torchrl_obs.importers import (
    rlprobe,
    table,
    tensorboard,
    torchrl_csv,
    wandb_chart,
    wandb_offline,
)
from torchrl_obs.importers.base import Source
from torchrl_obs.importers.search import leads_out, owned_entries
from torchrl_obs.recording.layout import FOLDER, RecordingError
from torchrl_obs.run.foreign import WEIGHTS
from torchrl_obs.run.location import Location, recognise

# Weights are often kept elsewhere, and W&B links to a log in its cache. No importer that reads a
# whole folder opens either.
_NEVER_READ = (*WEIGHTS, ".log")
_READ_AROUND_A_FILE = (rlprobe.FORMAT, torchrl_csv.FORMAT)


class OutsideError(RecordingError):
    """Reading a run would follow a link out of the folder."""

    def __init__(self, link: Path, root: Path) -> None:
        super().__init__(
            f"{link.relative_to(root)} is a link that leads out of the dashboard's folder. Start "
            "the dashboard on a folder that holds its target, or copy that here."
        )


def check_inside(location: Location, root: Path) -> None:
    """Raise :class:`OutsideError` unless all that a reader of this run may open is in ``root``."""
    if leads_out(location.path, root):
        raise OutsideError(location.path, root)
    pending, seen = _read_by(location), set()
    while pending:
        path = pending.pop()
        if os.path.islink(path) and leads_out(path, root):
            raise OutsideError(path, root)
        if os.path.isdir(path) and (identity := path.stat()[1:3]) not in seen:
            seen.add(identity)
            pending += _links_and_folders(path)


def lone_log(file: Path) -> Location:
    """The log of a dashboard that was given a file in place of a folder."""
    log = recognise(file)
    if not (log and log.importer):
        raise RecordingError(f"{file} is neither a folder nor a log that can be read.")
    if log.importer.FORMAT in _READ_AROUND_A_FILE:
        raise RecordingError(f"{file} is only a part of a log. Name the folder that holds it all.")
    return log


def _read_by(location: Location) -> list[Path]:
    """What else is in a run's folder may lead anywhere, as a link to its latest checkpoint does."""
    path, importer = location.path, location.importer
    if importer is None:
        return [path / FOLDER]
    source = Source(path)
    if wandb_offline.FORMAT == importer.FORMAT:
        return [path / name for name in source.entries if name.lower().endswith(".wandb")]
    if importer.FORMAT in (tensorboard.FORMAT, table.FORMAT, wandb_chart.FORMAT):
        return [path / name for name in owned_entries(importer, source)]
    return [path]


def _links_and_folders(folder: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir() or (entry.is_symlink() and not entry.name.endswith(_NEVER_READ)):
                yield folder / entry.name
