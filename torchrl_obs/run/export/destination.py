"""Open an export's file so that it appears whole or not at all."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from torchrl_obs.recording.layout import NO_ROOM, RecordingError, draft_beside


@contextmanager
def open_destination(path: Path | None, force: bool) -> Iterator[BinaryIO]:
    """``None`` is stdout. A file that exists is replaced only with ``force``."""
    if path is None:
        yield sys.stdout.buffer
    elif path.is_fifo() or path.is_char_device():  # A rename would replace the device itself.
        with needing_room(path), path.open("wb") as file:
            yield file
    else:
        _check_free(path, force)
        final = Path(os.path.realpath(path))
        draft = draft_beside(final)
        try:
            with needing_room(path), _create(draft, path) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _check_free(path, force)
            draft.replace(final)
        finally:
            if os.path.exists(draft):
                draft.unlink()


@contextmanager
def needing_room(path: Path | str) -> Iterator[None]:
    """A failed write names no file, so it would not say which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise RecordingError(f"Cannot write {path}: {os.strerror(error.errno)}.") from None


def make_folder(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise RecordingError(f"{path} is a file. Name a folder.")
    path.mkdir(parents=True, exist_ok=True)
    if not os.access(path, os.W_OK | os.X_OK):
        raise RecordingError(f"Cannot write to {path}: Permission denied.")


def _check_free(path: Path, force: bool) -> None:
    if path.is_dir():
        raise RecordingError(f"{path} is a folder. Name a file.")
    if os.path.lexists(path) and not force:
        raise RecordingError(f"{path} exists. Pass --force to replace it.")


def _create(draft: Path, path: Path) -> BinaryIO:
    try:
        return draft.open("xb")
    except OSError as error:
        raise RecordingError(f"Cannot write {path}: {error.strerror}.") from None
