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


def search(root: Path, links_out: list[Path] | None = None) -> Iterator[Found]:
    """At any depth. Of what belongs to a run's folder, only recordings are found apart.

    Args:
        links_out: If given, links that lead out of ``root`` are not followed. Those that are in no
            run are added to it.
    """
    recordings, files, barred = _walk(root, is_confined=links_out is not None)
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
            if path in taken:
                continue
            if links_out is not None and path in barred:
                links_out.append(path)
            elif importer := _importer_of(Source(path, named=False)):
                yield Found(path, importer)


def leads_out(path: str | Path, root: Path) -> bool:
    """Whether ``path`` is outside ``root``, once the links in both are followed."""
    return not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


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


def _walk(root: Path, is_confined: bool) -> tuple[list[Path], dict[Path, list[Path]], set[Path]]:
    """Each folder that may hold a recording, the files of each folder, and the links not followed.

    Those count as files. Other links are followed last, so real names win.
    """
    recordings, seen, barred = [], set(), set()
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
            elif is_confined and child.is_symlink() and leads_out(child.path, root):
                files.setdefault(path, []).append(path / child.name)
                barred.add(path / child.name)
            elif os.path.isfile(child) if child.is_symlink() else child.is_file():
                files.setdefault(path, []).append(path / child.name)
            elif child.is_symlink():
                pending.appendleft(path / child.name)
            elif child.is_dir():
                pending.append(path / child.name)
    return recordings, files, barred


def _may_be_recording(folder: os.DirEntry[str]) -> bool:
    is_closed = os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK)
    return is_closed or os.path.exists(os.path.join(folder, FORMAT_FILE))
