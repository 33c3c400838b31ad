"""Find the recordings and the logs under a folder."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torchrl_obs.importers.base import Importer, Source
from torchrl_obs.recording.layout import FOLDER, FORMAT_FILE


class Found(NamedTuple):
    """A log and its importer. Without one it is a recording, or a folder that may hide one."""

    path: Path
    importer: Importer | None = None


def search(root: Path) -> Iterator[Found]:
    """At any depth. Of what belongs to a run's folder, only recordings are found apart."""
    recordings, files = _walk(root)
    yield from map(Found, sorted(recordings))
    taken = set(recordings)
    # Folders with no file below them are never looked at, so recordings alone need no importer.
    folders = {
        above
        for folder in files
        if taken.isdisjoint(_up_to(root, folder))
        for above in _up_to(root, folder)
    }
    for folder in sorted(folders):
        if not taken.isdisjoint(_up_to(root, folder)):
            continue
        if importer := _importer_of(source := Source(folder, named=False)):
            yield Found(folder, importer)
            taken.update(folder / name for name in owned_entries(importer, source))
        for path in sorted(files.get(folder, ())):
            if path not in taken and (importer := _importer_of(Source(path, named=False))):
                yield Found(path, importer)


def owned_entries(importer: Importer, folder: Source) -> list[str]:
    """Those that belong to the run that this folder is."""
    owns = getattr(importer, "owns", None)
    return [name for name in folder.entries if owns is None or owns(folder, name)]


def _importer_of(source: Source) -> Importer | None:
    from torchrl_obs.importers.registry import importer_of

    with suppress(OSError):
        return importer_of(source)
    return None


def _up_to(root: Path, folder: Path) -> list[Path]:
    return [folder, *folder.parents[: len(folder.parts) - len(root.parts)]]


def _walk(root: Path) -> tuple[list[Path], dict[Path, list[Path]]]:
    """Each folder that may hold a recording, and the files of each folder.

    Links are followed last, so real names win.
    """
    recordings, seen = [], set()
    files: dict[Path, list[Path]] = {}
    pending = deque([root])
    while pending:
        path = pending.pop()
        try:
            identity = path.stat()[1:3]  # Inode and device, since links can form a loop.
            if identity in seen:
                continue
            seen.add(identity)
            children = [entry for entry in os.scandir(path) if not entry.name.startswith(".")]
        except PermissionError:
            recordings.append(path)
            continue
        except OSError:  # It was deleted just now, or is a link that leads to no folder.
            continue
        for child in children:
            if child.name == FOLDER and _may_be_recording(child):
                recordings.append(path)
            elif os.path.isfile(child) if child.is_symlink() else child.is_file():
                files.setdefault(path, []).append(path / child.name)
            elif child.is_symlink():
                pending.appendleft(path / child.name)
            elif child.is_dir():
                pending.append(path / child.name)
    return recordings, files


def _may_be_recording(folder: os.DirEntry[str]) -> bool:
    is_closed = os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK)
    return is_closed or os.path.exists(os.path.join(folder, FORMAT_FILE))
