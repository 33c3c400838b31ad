"""Read one segment, whether it is a growing journal or sealed, and never the same bytes twice."""

import errno
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from torchrl_obs.recording import records
from torchrl_obs.recording.frames import MARK, scan
from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.metric_frames import WALL_TIME, MetricDecoder, Series, concatenate
from torchrl_obs.recording.seal import NAMES_KEY
from torchrl_obs.recording.sealed_file import PARQUET_MARK, DamageError, SealedFile

# A rollout is of use without these.
_DISPENSABLE = {*records.TEXT_COLUMNS, "metadata"}
# A journal that is followed gains a chunk at each look, and each chunk slows every read.
_MOST_CHUNKS = 32


class StepRange(NamedTuple):
    """Both ends count."""

    low: float
    high: float

    def overlaps(self, other: "StepRange") -> bool:
        return self.low <= other.high and other.low <= self.high

    def within(self, low: float, high: float) -> "StepRange":
        return StepRange(max(self.low, low), min(self.high, high))


EVERY_STEP = StepRange(-float("inf"), float("inf"))


class Segment:
    """What is known of one file so far.

    Args:
        path: Of the file.
        report: Gets a sentence for each piece of damage.
    """

    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        self.path, self._report = path, report
        self._offset = self._size = 0
        self._sealed: SealedFile | None = None
        self._ranges: list[StepRange] = []

    def refresh(self, may_grow: bool, written: int = 0) -> None:
        """Read what is new. The journal is known to have reached ``written`` bytes."""
        if self._sealed:
            return
        with self._reporting_damage("The records"):
            try:
                self._read_new()
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
                self._read_new()  # Another host sealed it under our hands.
            if not self._sealed and not may_grow:
                self._check_end(written)

    def _read_new(self) -> None:
        with self.path.open("rb", buffering=0) as file:
            mark = file.read(len(MARK))
            if mark == PARQUET_MARK:
                return self._open_sealed(SealedFile(self.path))
            file.seek(self._offset)
            data = file.read()
        if mark != MARK and not self._offset:
            with suppress(DamageError):  # It may be sealed, with only its first bytes damaged.
                return self._open_sealed(SealedFile(self.path))
        payloads, damaged, end = scan(data)
        for offset in damaged:
            self._report(
                f"Skipped a damaged record at byte {self._offset + offset} of {self.path}."
            )
        self._offset, self._size = self._offset + end, self._offset + len(data)
        return self._add(payloads) if payloads else None

    def _check_end(self, written: int) -> None:
        if self._offset < self._size:
            self._report(f"Skipped a torn or damaged record at byte {self._offset} of {self.path}.")
        elif self._size < written:
            self._report(f"{written - self._size} bytes of records are missing from {self.path}.")

    def _add(self, payloads: list[bytes]) -> None:
        raise NotImplementedError

    def _open_sealed(self, sealed: SealedFile) -> None:
        """Note which steps each row group covers. Subclasses drop what the journal gave them."""
        groups = map(sealed.metadata.row_group, range(sealed.metadata.num_row_groups))
        self._ranges = [_step_range(group.column(0).statistics) for group in groups]
        self._sealed = sealed

    @contextmanager
    def _reporting_damage(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException, msgspec.DecodeError, ValueError) as error:
            self._report(f"{what} in {self.path} cannot be read: {str(error).strip()}.")


class MetricSegment(Segment):
    """Keeps each series that has been asked for."""

    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        super().__init__(path, report)
        self._decoder = MetricDecoder()
        self._series: defaultdict[str, list[Series]] = defaultdict(list)
        self._row_groups: dict[str, int] = {}
        # Metrics that are logged together have equal steps, and one copy halves the memory.
        self._shared_steps = np.empty(0, np.int64)

    def names(self) -> Collection[str]:
        return self._row_groups if self._sealed else self._series

    def read(self, names: Collection[str] | None, steps: StepRange) -> dict[str, Series]:
        """The series with these names, but for some that lie outside ``steps``."""
        wanted = [name for name in self.names() if names is None or name in names]
        if self._sealed:
            wanted = [
                name for name in wanted if steps.overlaps(self._ranges[self._row_groups[name]])
            ]
            if missing := [name for name in wanted if name not in self._series]:
                self._load(self._sealed, missing)
        found = {name: concatenate(self._series[name]) for name in wanted if name in self._series}
        self._series.update({name: [series] for name, series in found.items()})
        return found

    def _add(self, payloads: list[bytes]) -> None:
        for name, series in self._decoder.decode(payloads).items():
            self._series[name].append(series)

    def _check_end(self, written: int) -> None:
        super()._check_end(written)
        if count := len(self._decoder.nameless):
            self._report(f"Skipped {count} records whose metric names are damaged in {self.path}.")

    def _open_sealed(self, sealed: SealedFile) -> None:
        names = msgspec.json.decode(sealed.metadata.metadata[NAMES_KEY])
        self._row_groups = {name: index for index, name in enumerate(names)}
        self._series.clear()
        super()._open_sealed(sealed)

    def _load(self, sealed: SealedFile, names: list[str]) -> None:
        with self._reporting_damage("The records"), sealed.open() as file:
            for name in names:
                row_group = self._row_groups[name]
                if sealed.damaged_columns(row_group, ("step", "value")):
                    self._report(f"Skipped the damaged values of {name} in {self.path}.")
                    continue
                table = file.read_row_group(row_group, use_threads=False)
                steps, values = (column.to_numpy() for column in table.columns)
                if not np.array_equal(steps, self._shared_steps):
                    self._shared_steps = steps
                self._series[name] = [Series(self._shared_steps, values)]


class RecordSegment(Segment):
    """Rollouts, events or phases. Sealed ones are too large to keep, and are read on demand."""

    def __init__(self, path: Path, stream: Stream, report: Callable[[str], None]) -> None:
        super().__init__(path, report)
        self._stream = stream
        self._table = records.SCHEMAS[stream].empty_table()
        self._readers: list[Callable[[Sequence[str]], pa.Table | None]] = []

    def parts(self, steps: StepRange) -> list[Callable[[Sequence[str]], pa.Table | None]]:
        """For each part that may hold some of ``steps``, a function that reads columns of it.

        A part's function stays equal for as long as its rows do.
        """
        if not self._sealed:
            return [self._table.select]
        readers = zip(self._readers, self._ranges, strict=True)
        return [read for read, covered in readers if steps.overlaps(covered)]

    def _read(self, sealed: SealedFile, row_group: int, columns: Sequence[str]) -> pa.Table | None:
        if not columns:
            rows = sealed.metadata.row_group(row_group).num_rows
            return pa.table([pa.nulls(rows)], ["step"]).select([])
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
                for field in map(self._table.field, damaged):
                    table = table.append_column(field, pa.nulls(len(table), field.type))
                return table
        return None

    def _add(self, payloads: list[bytes]) -> None:
        self._table = pa.concat_tables([self._table, records.decode(self._stream, payloads)])
        if self._table["step"].num_chunks > _MOST_CHUNKS:
            self._table = self._table.combine_chunks()

    def _open_sealed(self, sealed: SealedFile) -> None:
        self._table = self._table.schema.empty_table()
        super()._open_sealed(sealed)
        self._readers = [partial(self._read, sealed, index) for index in range(len(self._ranges))]


def logged_steps(path: Path) -> list[int]:
    """The step of each row in a segment of metrics, in the order of writing."""
    segment = MetricSegment(path, report=lambda problem: None)
    segment.refresh(may_grow=True)
    series = segment.read([WALL_TIME], EVERY_STEP).get(WALL_TIME)
    return series.steps.tolist() if series else []


def _step_range(statistics: pq.Statistics | None) -> StepRange:
    if statistics is None or not statistics.has_min_max or statistics.null_count:
        return EVERY_STEP
    return StepRange(statistics.min, statistics.max)
