"""Find the recordings that came to nothing, and remove what the recorder wrote of them."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

from torchrl_obs.recording import layout
from torchrl_obs.recording.layout import RecordingError, Stream
from torchrl_obs.recording.state import LOST_AFTER_S
from torchrl_obs.run.attempts import Attempt, is_run, load_attempts

_ID = "[0-9a-f]{32}"
_WRITER_FOLDER = re.compile(f"{layout.MAIN_FOLDER.pattern}|{layout.JOINED_PREFIX}{_ID}")
_DRAFT = re.compile(rf"\.{_ID}\.tmp")
# In the order of removal: a writer whose removal is cut short still tells how it ended.
_WRITER_FILES = [
    re.compile(rf"({'|'.join(get_args(Stream))})-[0-9]{{8}}\.segment"),
    _DRAFT,
    re.compile(rf"writer-{_ID}\.json"),
    re.compile(re.escape(layout.INFO_FILE)),
    re.compile(layout.STATE_FILE),
]


class Abandoned(NamedTuple):
    """A recording that failed, was cancelled or is lost, and in which nothing runs or ended well.

    Attributes:
        updated: The time of its newest record.
        writers: Its writers' folders, in the order of removal.
        files: All that the recorder wrote but for the format's file, likewise.
    """

    path: Path
    status: str
    updated: float
    size: int
    writers: list[Path]
    files: list[Path]


def find_recordings(folder: Path) -> list[Path]:
    """Those inside others first. No link is followed, and no hidden folder is entered."""
    os.scandir(folder).close()  # Only folders further down may be unreadable.
    found = []
    for parent, children, _ in os.walk(folder):
        children[:] = sorted((name for name in children if not name.startswith(".")), reverse=True)
        if layout.FOLDER in children and not os.path.islink(Path(parent, layout.FOLDER)):
            found.append(Path(parent))
    return found[::-1]


def if_abandoned(run_dir: Path, before: float) -> Abandoned | None:
    """``None`` for a recording to keep, as is one with a record from ``before`` on.

    Raises:
        RecordingError: It might be abandoned, but that cannot be told for sure.
    """
    if not is_run(run_dir):
        return None
    recording = run_dir / layout.FOLDER
    # Listed first, so that nothing is removed that was not there to be judged.
    folders = _writer_folders(recording)
    files = {folder: _written_in(folder) for folder in folders}
    problems: list[str] = []
    attempts = load_attempts(run_dir, problems)
    writers = [writer for attempt in attempts for writer in reversed(attempt.writers)]
    times = [max(writer.state.time, writer.info.started) for writer in writers]
    updated = max(times, default=(recording / layout.FORMAT_FILE).stat().st_mtime)
    if updated >= before or any(map(_is_worth_keeping, attempts)):
        return None
    if problems:
        raise RecordingError(problems[0])
    described = [writer.folder for writer in writers]
    undescribed = sorted(set(folders) - set(described))
    just_now = time.time() - LOST_AFTER_S
    if any(folder.stat().st_mtime > just_now for folder in undescribed):
        return None  # A writer is starting.
    if strangers := set(described) - set(folders):
        raise RecordingError(f"{min(strangers)} is a link, or is not named as a writer's folder.")
    in_order = undescribed + described
    written = [*_matching(recording, _DRAFT), *(path for f in in_order for path in files[f])]
    size = sum(path.stat().st_size for path in [*written, recording / layout.FORMAT_FILE])
    status = attempts[-1].status if attempts else "lost"
    return Abandoned(run_dir, status, updated, size, in_order, written)


def remove(found: Abandoned, keep_folder: bool) -> bool:
    """Whether it was removed, which it is not if it has changed since it was found.

    Other files stay, with their folders. So does a resume that starts in the middle of this.
    """
    if if_abandoned(found.path, before=float("inf")) != found:
        return False
    recording = found.path / layout.FOLDER
    for folder in [recording, *found.writers]:
        if not os.access(folder, os.W_OK | os.X_OK):
            raise RecordingError(f"There is no permission to remove files from {folder}.")
    for path in found.files:
        path.unlink(missing_ok=True)
    with_other_files = {folder for folder in found.writers if not _remove_if_empty(folder)}

    def is_resumed() -> bool:
        return not with_other_files.issuperset(_writer_folders(recording))

    if not is_resumed():
        (recording / layout.FORMAT_FILE).unlink(missing_ok=True)
        if _remove_if_empty(recording):
            if not keep_folder:
                _remove_if_empty(found.path)
        elif is_resumed():
            layout.create(recording)
    return True


def _is_worth_keeping(attempt: Attempt) -> bool:
    """What was imported is a copy of a foreign log, and may be the only one."""
    return attempt.status not in ("failed", "cancelled", "lost") or any(
        writer.status in ("running", "halted") or "log" in writer.info.environment
        for writer in attempt.writers
    )


def _writer_folders(recording: Path) -> list[Path]:
    folders = (path for path in recording.iterdir() if _WRITER_FOLDER.fullmatch(path.name))
    return [folder for folder in folders if folder.is_dir() and not folder.is_symlink()]


def _written_in(folder: Path) -> list[Path]:
    return [path for names in _WRITER_FILES for path in _matching(folder, names)]


def _matching(folder: Path, names: re.Pattern[str]) -> list[Path]:
    with os.scandir(folder) as entries:
        named = (entry for entry in entries if names.fullmatch(entry.name))
        return sorted(Path(entry) for entry in named if entry.is_file(follow_symlinks=False))


def _remove_if_empty(folder: Path) -> bool:
    with suppress(OSError):
        folder.rmdir()
        return True
    return False
