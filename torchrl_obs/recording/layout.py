"""Where a recording keeps what, and what each writer says of itself."""

import os
import re
import uuid
from pathlib import Path
from typing import Any, Literal

import msgspec

FORMAT_VERSION = 1
FOLDER = "recording"
FORMAT_FILE = "format.json"
INFO_FILE = "writer.json"
STATE_FILE = "state"
MAIN_FOLDER = re.compile(r"attempt-(\d+)")
JOINED_PREFIX = "joined-"

Stream = Literal["metrics", "samples", "events", "phases"]


class RecordingError(Exception):
    """A recording cannot be opened, read or exported. The message says why."""


class Process(msgspec.Struct):
    """Enough to tell, on the same machine, whether a process still runs."""

    host: str
    machine: str
    pid: int
    seconds_after_boot: float


class WriterInfo(msgspec.Struct, kw_only=True):
    """What never changes about a writer. Only the main one describes the run."""

    id: str
    attempt: int
    rank: int
    started: float
    folder: str
    process: Process
    algorithm: str | None = None
    start_step: int = 0
    total_steps: int | None = None
    job_url: str | None = None
    config: dict[str, Any] = {}
    environment: dict[str, Any] = {}


class _Format(msgspec.Struct):
    format_version: int


def main_folder(attempt: int) -> str:
    return f"attempt-{attempt:04d}"


def latest_attempt(recording: Path) -> int:
    matches = map(MAIN_FOLDER.fullmatch, os.listdir(recording))
    return max((int(match[1]) for match in matches if match), default=0)


def segment_name(stream: Stream, number: int) -> str:
    return f"{stream}-{number:08d}.segment"


def segment_paths(folder: Path, stream: Stream) -> list[Path]:
    """A writer's segments of one stream, oldest first."""
    names = sorted(os.listdir(folder))
    return [folder / n for n in names if n.startswith(f"{stream}-") and n.endswith(".segment")]


def check_format(recording: Path) -> None:
    """Refuse a format that this release does not know."""
    path = recording / FORMAT_FILE
    try:
        version = msgspec.json.decode(path.read_bytes(), type=_Format).format_version
    except msgspec.DecodeError as error:
        raise RecordingError(f"{path} is damaged: {error}.") from None
    if version > FORMAT_VERSION:
        raise RecordingError(
            f"{recording.parent} has recording format version {version}, and this torchrl_obs "
            f"knows versions up to {FORMAT_VERSION}. Upgrade torchrl_obs."
        )


def create(recording: Path) -> None:
    """Make the recording's folder, or check the one that is there."""
    recording.mkdir(parents=True, exist_ok=True)
    if (recording / FORMAT_FILE).exists():
        check_format(recording)
    else:
        replace_file(recording / FORMAT_FILE, msgspec.json.encode(_Format(FORMAT_VERSION)))


def replace_file(path: Path, content: bytes | memoryview) -> None:
    """Put ``content`` at ``path`` so that a reader or a crash sees all of it or none."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
