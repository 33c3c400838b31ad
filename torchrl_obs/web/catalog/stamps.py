"""Tell that a recording has changed, without reading its records."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from torchrl_obs.recording import layout
from torchrl_obs.run.attempts import Attempt, WriterFiles

# The version of a run that was deleted, replaced or barred.
GONE = "gone"


def fingerprint(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()


def identity(run_dir: Path) -> tuple[int, int]:
    """Differs for a recording that was made anew in the same place."""
    status = os.stat(run_dir / layout.FOLDER / layout.FORMAT_FILE)
    return status.st_ino, status.st_mtime_ns


def outward_stamp(run_dir: Path) -> list[tuple[str, int, int]]:
    """Changes with a recording's set of files and its writers' states, but not with records."""
    stamp = []
    with os.scandir(f"{run_dir}/{layout.FOLDER}") as entries:
        for entry in entries:
            paths = [entry.path, f"{entry.path}/{layout.STATE_FILE}"]
            for path in paths if entry.is_dir() else paths[:1]:
                try:
                    status = os.lstat(path)
                except OSError:  # A writer is starting, or the run is being deleted.
                    continue
                stamp.append((entry.name, status.st_ino, status.st_ctime_ns))
    return stamp


def content_stamp(attempts: Sequence[Attempt]) -> list[object]:
    """Changes with any record or status of any writer, but not with a mere heartbeat."""
    return [
        (attempt.number, writer.info.id, writer.status, writer.state.error, _extent(writer))
        for attempt in attempts
        for writer in attempt.writers
    ]


def _extent(writer: WriterFiles) -> object:
    if writer.segments:
        return writer.state.revision
    names = sorted(name for name in os.listdir(writer.folder) if name.endswith(".segment"))
    last_of_stream = {name.partition("-")[0]: name for name in names}
    return len(names), [os.stat(writer.folder / name).st_size for name in last_of_stream.values()]
