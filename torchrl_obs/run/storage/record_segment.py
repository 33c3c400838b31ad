"""One file of rollouts, events or phases."""

import dataclasses
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from zlib import crc32

import pyarrow as pa

from torchrl_obs.recording import records
from torchrl_obs.recording.frames import scan
from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.sealed_file import PARQUET_MARK, DamageError, SealedFile
from torchrl_obs.run.storage.journal_index import JournalIndex, Mark
from torchrl_obs.run.storage.segments import EVERY_STEP, Room, Segment, StepRange

Reader = Callable[[Sequence[str]], pa.Table | None]

# A rollout is of use without these.
_DISPENSABLE = {*records.TEXT_COLUMNS, "metadata"}
# A journal that is followed gains a chunk at each look, and each chunk slows every read.
_MOST_CHUNKS = 32


@dataclasses.dataclass(frozen=True)
class _Stretch:
    """Rows of a journal that were checked and not kept. Unlike a partial, it compares by value."""

    segment: "RecordSegment"
    start: Mark
    end: Mark

    def __call__(self, columns: Sequence[str]) -> pa.Table | None:
        return self.segment.read_stretch(self.start, self.end, columns)


# The path and the marks of the last such stretches that were decoded, and their rows.
InUse = deque[tuple[tuple[Path, Mark, Mark], pa.Table]]


class RecordSegment(Segment):
    """Sealed records are too large to keep, and are read on demand.

    So are the journals of a run with many writers, unless they grow after they have been read.

    Args:
        in_use: Shared by a run's segments, since most parts are read twice in a row.
    """

    def __init__(
        self,
        path: Path,
        report: Callable[[str], None],
        room: Room,
        stream: Stream,
        in_use: InUse,
    ) -> None:
        super().__init__(path, report, room)
        self._stream, self._in_use = stream, in_use
        self._table = self._empty = _empty_table(stream)
        self._index, self._was_read = JournalIndex(), False
        self._readers: list[Reader] = []

    def parts(self, steps: StepRange) -> list[Reader]:
        """For each part that may hold some of ``steps``, a function that reads columns of it.

        A part's function stays equal for as long as its rows do.
        """
        if self._sealed:
            readers = zip(self._readers, self._ranges, strict=True)
            return [read for read, covered in readers if steps.overlaps(covered)]
        stretch = self._index.around(steps)
        return [_Stretch(self, *stretch) if stretch else self._table.select]

    def read_stretch(self, start: Mark, end: Mark, columns: Sequence[str]) -> pa.Table | None:
        if not columns:
            return _no_columns(end.rows - start.rows)
        with self._reporting_damage("The records"):
            table = self._decode(start, end)
            self._was_read = True
            return table.select(columns)
        return None

    def _add(self, payloads: list[bytes]) -> None:
        if self._was_read and (whole := self._index.around(EVERY_STEP)):
            self._table, self._index = self._decode(*whole), JournalIndex()
        if len(self._table) or (not self._index and self._room.take(self._offset)):
            self._table = pa.concat_tables([self._table, records.decode(self._stream, payloads)])
            if self._table["step"].num_chunks > _MOST_CHUNKS:
                self._table = self._table.combine_chunks()
        else:
            self._index.add(payloads, self._offset)

    def _decode(self, start: Mark, end: Mark) -> pa.Table:
        key = self.path, start, end
        if (table := dict(self._in_use.copy()).get(key)) is not None:
            return table
        with self.path.open("rb") as file:
            is_sealed = file.read(len(PARQUET_MARK)) == PARQUET_MARK
            file.seek(start.offset)
            payloads = [] if is_sealed else scan(file.read(end.offset - start.offset)).payloads
        if is_sealed:  # Sealing keeps the order of the rows.
            table = self._read_whole(SealedFile(self.path))[start.rows : end.rows]
        elif crc32(b"".join(payloads), start.checksum) == end.checksum:
            table = records.decode(self._stream, payloads)
        else:
            raise DamageError("it has changed since it was first read")
        self._in_use.append((key, table))
        return table

    def _read_whole(self, sealed: SealedFile) -> pa.Table:
        groups, names = [], self._empty.column_names
        for number in range(sealed.metadata.num_row_groups):
            if (group := self._read(sealed, number, names)) is None:
                raise DamageError("it is damaged")
            groups.append(group.select(names))
        return pa.concat_tables(groups)

    def _read(self, sealed: SealedFile, row_group: int, columns: Sequence[str]) -> pa.Table | None:
        if not columns:
            return _no_columns(sealed.metadata.row_group(row_group).num_rows)
        with self._reporting_damage("The records"), sealed.open() as file:
            damaged = sealed.damaged_columns(row_group, columns)
            for name in sorted(damaged):
                lost = "that column" if name in _DISPENSABLE else f"those {self._stream}"
                self._report(
                    f"Skipped {lost}: {name} is damaged in part {row_group} of {self.path}."
                )
            if damaged <= _DISPENSABLE:
                sound = [name for name in columns if name not in damaged]
                table = file.read_row_group(row_group, sound, use_threads=False)
                for field in map(self._empty.field, damaged):
                    table = table.append_column(field, pa.nulls(len(table), field.type))
                return table
        return None

    def _open_sealed(self, sealed: SealedFile) -> None:
        self._table, self._index = self._empty, JournalIndex()
        super()._open_sealed(sealed)
        self._readers = [partial(self._read, sealed, index) for index in range(len(self._ranges))]


def _no_columns(rows: int) -> pa.Table:
    return pa.table([pa.nulls(rows)], ["step"]).select([])


@cache
def _empty_table(stream: Stream) -> pa.Table:
    return records.SCHEMAS[stream].empty_table()
