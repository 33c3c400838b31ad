"""Parquet in which every byte that is read has a checksum.

Parquet's own checksums leave out the footer and the page headers, where a flipped bit renames a
metric or changes its values. Ours lie just before the footer, where other readers do not look.
"""

import os
import struct
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

import pyarrow as pa
import pyarrow.parquet as pq

PARQUET_MARK = b"PAR1"
# The size of the list of checksums before it, and a checksum of that list and the footer.
_CHECK = struct.Struct("<II")
# The size of the footer, and the mark.
_TAIL = struct.Struct("<I4s")


class DamageError(ValueError):
    """Bytes are not those that were written."""


def with_checksums(parquet: bytes) -> bytes:
    metadata = pq.read_metadata(pa.BufferReader(parquet))
    checksums = [
        crc32(parquet[start : start + size])
        for group in map(metadata.row_group, range(metadata.num_row_groups))
        for start, size in map(_place, map(group.column, range(group.num_columns)))
    ]
    listed = struct.pack(f"<{len(checksums)}I", *checksums)
    split = -_TAIL.size - _TAIL.unpack(parquet[-_TAIL.size :])[0]
    check = _CHECK.pack(len(listed), crc32(listed + parquet[split : -_TAIL.size]))
    return b"".join([parquet[:split], listed, check, parquet[split:]])


class SealedFile:
    """Reads and checks the footer at once, and columns on demand."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb", buffering=0) as file:
            end = file.seek(0, os.SEEK_END) - _TAIL.size
            footer_size, _ = _TAIL.unpack(_read(file, end, _TAIL.size))
            footer = _read(file, end - footer_size, footer_size)
            end -= footer_size + _CHECK.size
            size, checksum = _CHECK.unpack(_read(file, end, _CHECK.size))
            listed = _read(file, end - size, size)
        if not footer or crc32(listed + footer) != checksum:
            raise DamageError("its footer is damaged")
        self._checksums = struct.unpack(f"<{size // 4}I", listed)
        whole = PARQUET_MARK + footer + _TAIL.pack(footer_size, PARQUET_MARK)
        self.metadata = pq.read_metadata(pa.BufferReader(whole))

    def damaged_columns(self, row_group: int, columns: Sequence[str]) -> set[str]:
        group, first = self.metadata.row_group(row_group), row_group * len(self._names)
        with self.path.open("rb", buffering=0) as file:
            return {
                name
                for index, name in enumerate(self._names)
                if name in columns
                and crc32(_read(file, *_place(group.column(index))))
                != self._checksums[first + index]
            }

    @cached_property
    def _names(self) -> list[str]:
        """The column of each chunk of a row group. A nested column has several."""
        return [leaf.path.partition(".")[0] for leaf in self.metadata.schema]

    def open(self) -> pq.ParquetFile:
        """Read from it only what :meth:`damaged_columns` has passed."""
        file = pa.OSFile(bytes(self.path))  # Arrow takes a path that is not UTF-8 only as bytes.
        return pq.ParquetFile(file, metadata=self.metadata, pre_buffer=False)


def _place(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Its offset and its size."""
    return chunk.dictionary_page_offset or chunk.data_page_offset, chunk.total_compressed_size


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    if start < 0:
        raise DamageError("its footer is damaged")
    file.seek(start)
    return file.read(size)
