"""Where a recording keeps what, and what each writer says of itself."""

import errno
import os
import re
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal
from zlib import crc32

import msgspec

FORMAT_VERSION = 1
FOLDER = "recording"
FORMAT_FILE = "format.json"
INFO_FILE = "writer.json"
STATE_FILE = "state"
MAIN_FOLDER = re.compile(r"attempt-(\d+)")
JOINED_PREFIX = "joined-"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SEGMENT = re.compile(r"([a-z]+)-([0-9]{8})\.segment")
_CHECKSUM_KEY = b',"crc32":'

Stream = Literal["metrics", "samples", "events", "phases"]


class RecordingError(Exception):
    """A recording cannot be opened, read or exported. The message says why."""


class Process(msgspec.Struct):
    """Enough to tell, on the same machine, whether a process still runs."""

    host: str
    machine: str
    pid: int
    seconds_after_boot: float


class Guest(msgspec.Struct):
    """A process whose records another one writes. An actor has a name, and a rank has none."""

    rank: int
    name: str | None
    process: Process


class WriterInfo(msgspec.Struct, kw_only=True):
    """What never changes about a writer. Only the main one describes the run.

    Attributes:
        provisional: It is a rank that could not see its rank 0 alive, so it may belong to an
            attempt that had not started yet.
        name: What the actor that these records are from was called.
    """

    id: str
    attempt: int
    rank: int
    started: float
    folder: str
    process: Process
    provisional: bool = False
    name: str | None = None
    algorithm: str | None = None
    start_step: int = 0
    total_steps: int | None = None
    job_url: str | None = None
    config: dict[str, Any] = {}
    environment: dict[str, Any] = {}


class _Format(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


def main_folder(attempt: int) -> str:
    return f"attempt-{attempt:04d}"


def latest_attempt(recording: Path) -> int:
    matches = map(MAIN_FOLDER.fullmatch, os.listdir(recording))
    return max((int(match[1]) for match in matches if match), default=0)


def segment_name(stream: Stream, number: int) -> str:
    return f"{stream}-{number:08d}.segment"


def segment_paths(folder: Path, stream: Stream) -> list[Path]:
    """A writer's segments of one stream, oldest first."""
    numbers = _segment_numbers(folder, stream)
    if numbers and len(numbers) <= max(numbers):  # A listing can miss a file that is being sealed.
        numbers |= _segment_numbers(folder, stream)
    return [folder / segment_name(stream, number) for number in sorted(numbers)]


def _segment_numbers(folder: Path, stream: Stream) -> set[int]:
    matches = map(_SEGMENT.fullmatch, os.listdir(folder))
    return {int(match[2]) for match in matches if match and match[1] == stream}


def spare_info_name(writer_id: str) -> str:
    """A second copy of ``INFO_FILE``, whose name also tells a writer that the folder is its own."""
    return f"writer-{writer_id}.json"


def save_info(folder: Path, info: WriterInfo) -> None:
    body = msgspec.json.encode(info).removesuffix(b"}")
    for name in (spare_info_name(info.id), INFO_FILE):
        replace_file(folder / name, b"%s%s%d}" % (body, _CHECKSUM_KEY, crc32(body)))


def load_info(path: Path) -> WriterInfo | None:
    """``None`` if the file is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError as error:
        # Taken for damage, it would make another user's run read as an empty one.
        if isinstance(error, PermissionError) and MAIN_FOLDER.fullmatch(path.parent.name):
            raise RecordingError(f"{path} cannot be read: {error.strerror}.") from None
        return None
    body, _, checksum = content.rstrip().rpartition(_CHECKSUM_KEY)
    if not body or checksum != b"%d}" % crc32(body):
        return None
    return msgspec.json.decode(content, type=WriterInfo)


def check_format(recording: Path) -> None:
    """Refuse a format that this release does not know."""
    path = recording / FORMAT_FILE
    try:
        version = msgspec.json.decode(path.read_bytes(), type=_Format).format_version
    except OSError as error:
        raise RecordingError(f"{path} cannot be read: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError):
        raise RecordingError(
            f'{path} is damaged. If this release wrote it, restore it as {{"format_version": '
            f"{FORMAT_VERSION}}}."
        ) from None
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


def draft_beside(path: Path) -> Path:
    """A hidden name under which to write what is then renamed to ``path``."""
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Put ``content`` at ``path`` so that a reader or a crash sees all of it or none."""
    draft = draft_beside(path)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
