"""One file of rollouts, events or phases."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import pyarrow as pa

from torchrl_obs.recording import records
from torchrl_obs.recording.frames import scan
from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.sealed_file import PARQUET_MARK, DamageError, SealedFile
from torchrl_obs.run.segments import NO_STEPS, Room, Segment, StepRange

Reader = Callable[[Sequence[str]], pa.Table | None]

# A rollout is of use without these.
_DISPENSABLE = {*records.TEXT_COLUMNS, "metadata"}
# A journal that is followed gains a chunk at each look, and each chunk slows every read.
_MOST_CHUNKS = 32


class OnDisk(NamedTuple):
    """The first rows of a journal, which were checked and not kept."""

    rows: int = 0
    end: int = 0
    checksum: int = 0
    steps: StepRange = NO_STEPS


class RecordSegment(Segment):
    """Sealed records are too large to keep, and are read on demand.

    So are the journals of a run with many writers, unless they grow after they have been read.

    Args:
        in_use: Holds the last such journals that were decoded, since most are read twice in a row.
    """

    def __init__(
        self,
        path: Path,
        report: Callable[[str], None],
        room: Room,
        stream: Stream,
        in_use: deque[tuple[OnDisk, pa.Table]],
    ) -> None:
        super().__init__(path, report, room)
        self._stream, self._in_use = stream, in_use
        self._table = self._empty = _empty_table(stream)
        self._on_disk, self._was_read = OnDisk(), False
        self._readers: list[Reader] = []

    def parts(self, steps: StepRange) -> list[Reader]:
        """For each part that may hold some of ``steps``, a function that reads columns of it.

        A part's function stays equal for as long as its rows do.
        """
        if self._sealed:
            readers = zip(self._readers, self._ranges, strict=True)
            return [read for read, covered in readers if steps.overlaps(covered)]
        return self._readers if steps.overlaps(self._on_disk.steps) else [self._table.select]

    def _add(self, payloads: list[bytes]) -> None:
        if self._was_read and self._on_disk.rows:
            self._table, self._on_disk = self._decode(self._on_disk), OnDisk()
            self._readers = []
        if len(self._table) or (not self._on_disk.rows and self._room.take(self._offset)):
            self._table = pa.concat_tables([self._table, records.decode(self._stream, payloads)])
            if self._table["step"].num_chunks > _MOST_CHUNKS:
                self._table = self._table.combine_chunks()
            return
        rows, _, checksum, steps = self._on_disk
        self._on_disk = OnDisk(
            rows + len(payloads),
            self._offset,
            crc32(b"".join(payloads), checksum),
            steps.widened(*records.step_range(payloads)),
        )
        self._readers = [partial(self._read_journal, self._on_disk)]

    def _read_journal(self, stretch: OnDisk, columns: Sequence[str]) -> pa.Table | None:
        if not columns:
            return _no_columns(stretch.rows)
        with self._reporting_damage("The records"):
            table = self._decode(stretch)
            self._was_read = True
            return table.select(columns)
        return None

    def _decode(self, stretch: OnDisk) -> pa.Table:
        for known, table in list(self._in_use):
            if known is stretch:
                return table
        with self.path.open("rb") as file:
            data = file.read(stretch.end)
        if data.startswith(PARQUET_MARK):  # Sealing keeps the order of the rows.
            sealed, names = SealedFile(self.path), self._empty.column_names
            groups = []
            for number in range(sealed.metadata.num_row_groups):
                if (group := self._read(sealed, number, names)) is None:
                    raise DamageError("it is damaged")
                groups.append(group.select(names))
            table = pa.concat_tables(groups)[: stretch.rows]
        else:
            payloads = scan(data).payloads
            if crc32(b"".join(payloads)) != stretch.checksum:
                raise DamageError("it has changed since it was first read")
            table = records.decode(self._stream, payloads)
        self._in_use.append((stretch, table))
        return table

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
        self._table = self._empty
        super()._open_sealed(sealed)
        self._readers = [partial(self._read, sealed, index) for index in range(len(self._ranges))]


def _no_columns(rows: int) -> pa.Table:
    return pa.table([pa.nulls(rows)], ["step"]).select([])


@cache
def _empty_table(stream: Stream) -> pa.Table:
    return records.SCHEMAS[stream].empty_table()
