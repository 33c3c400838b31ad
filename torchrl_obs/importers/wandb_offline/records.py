"""The framing of a ``.wandb`` file: a header, then LevelDB's log format with zlib's CRC."""

import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from torchrl_obs.recording.layout import RecordingError

SIGNATURE = b":W&B\xe1\xbe"
VERSION = 0
MAX_RECORD_BYTES = 64 << 20

_HEADER_BYTES = len(SIGNATURE) + 1
_BLOCK_BYTES = 32 << 10
_CHUNK = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(1, 5)


def records(path: Path, report: Callable[[str], None]) -> Iterator[bytes]:
    """The sound records, each put together from its chunks."""
    started: bytearray | None = None
    for chunk in _chunks(path, report):
        kind, data = chunk or (None, b"")
        if kind == _WHOLE:
            yield data
        if kind == _FIRST:
            started = bytearray(data)
        elif started is None or kind not in (_MIDDLE, _LAST):
            started = None
        elif len(started) + len(data) > MAX_RECORD_BYTES:
            report(f"Skipped a record of {path} that is larger than 64 MiB, the limit.")
            started = None
        else:
            started += data
            if kind == _LAST:
                yield bytes(started)
                started = None
    if started is not None:
        report(_half_written(path))


def _chunks(path: Path, report: Callable[[str], None]) -> Iterator[tuple[int, bytes] | None]:
    """The kind and data of each chunk, and ``None`` where some are lost."""
    with path.open("rb") as file:
        _check_header(file.read(_HEADER_BYTES))
        while block := file.read(room := _BLOCK_BYTES - file.tell() % _BLOCK_BYTES):
            offset = 0
            while offset < len(block) and room - offset >= _CHUNK.size:  # The rest is padding.
                header = block[offset : offset + _CHUNK.size].ljust(_CHUNK.size, b"\0")
                checksum, length, kind = _CHUNK.unpack(header)
                end = offset + _CHUNK.size + length
                checked = block[offset + _CHUNK.size - 1 : end]  # The kind and the data.
                if end > len(block) or zlib.crc32(checked) != checksum:
                    at = file.tell() - len(block) + offset
                    damage = f"{path} is damaged at byte {at:,}. Skipped up to 32 KiB of records."
                    report(_half_written(path) if len(block) < end <= room else damage)
                    yield None
                    break
                yield kind, checked[1:]
                offset = end


def _check_header(header: bytes) -> None:
    if len(header) < _HEADER_BYTES and SIGNATURE.startswith(header):
        raise RecordingError("W&B has written nothing to it yet.")
    if not header.startswith(SIGNATURE):
        raise RecordingError("It does not start with W&B's signature.")
    if header[-1] != VERSION:
        raise RecordingError(
            f"It is in version {header[-1]} of the .wandb format, and only version {VERSION} is "
            "known. Update torchrl_obs, or export the run's history from W&B."
        )


def _half_written(path: Path) -> str:
    return f"The last record of {path} is half-written, and is left out."
