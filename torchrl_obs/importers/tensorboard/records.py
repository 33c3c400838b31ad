"""The framing of an event file: a length, its checksum, a payload, and its checksum."""

import functools
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import google_crc32c

MAX_RECORD_BYTES = 64 << 20

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_SEARCH_BYTES = 1 << 16
_PLAUSIBLE_HEADER = re.compile(rb"(?=(?!\0{4})(.{4}\0{4}.{4}))", re.DOTALL)


def records(path: Path, report: Callable[[str], None]) -> Iterator[bytes]:
    """The sound payloads. TensorBoard's own reader checksums in Python and stops at damage."""
    damaged_at, damaged = 0, 0
    with path.open("rb") as file:
        while header := file.read(_HEADER.size):
            length = _length(header)
            if length is None:
                if len(header) < _HEADER.size:
                    report(_half_written(path))
                    break
                start = file.tell() - _HEADER.size
                file.seek(_next_header(file, start + 1))
            elif length > MAX_RECORD_BYTES:
                report(f"Skipped a record of {path} that is larger than 64 MiB, the limit.")
                file.seek(min(file.tell() + length + _CHECKSUM_BYTES, path.stat().st_size))
                continue
            else:
                payload, checksum = file.read(length), file.read(_CHECKSUM_BYTES)
                if len(checksum) < _CHECKSUM_BYTES:
                    report(_half_written(path))
                    break
                if _masked_crc(payload) == int.from_bytes(checksum, "little"):
                    yield payload
                    continue
                start = file.tell() - _CHECKSUM_BYTES - length - _HEADER.size
            damaged_at, damaged = damaged_at if damaged else start, damaged + 1
    if damaged:
        places = "one place" if damaged == 1 else f"{damaged:,} places"
        report(f"{path} is damaged in {places}, from byte {damaged_at:,}. Skipped those records.")


def _half_written(path: Path) -> str:
    return f"The last record of {path} is half-written, and is left out."


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(4096)  # A file has few distinct lengths.
def _length(header: bytes) -> int | None:
    """``None`` unless this is a sound header."""
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return int(length) if _masked_crc(header[:8]) == checksum else None


def _next_header(file: BinaryIO, offset: int) -> int:
    """Where the next sound header starts, or else the end of the file."""
    size = 256  # Most records are short. Growing from here keeps a file full of damage linear.
    while True:
        file.seek(offset)
        window = file.read(size)
        for candidate in _PLAUSIBLE_HEADER.finditer(window):
            if _length(candidate[1]) is not None:
                return offset + candidate.start()
        if len(window) < size:
            return offset + len(window)
        offset += size - _HEADER.size
        size = min(2 * size, _SEARCH_BYTES)
