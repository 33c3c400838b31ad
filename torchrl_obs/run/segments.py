"""Read one segment, whether it is a growing journal or sealed, and never the same bytes twice."""

import dataclasses
import errno
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from torchrl_obs.recording import records
from torchrl_obs.recording.frames import scan
from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.metric_frames import MetricDecoder, Series, concatenate
from torchrl_obs.recording.seal import NAMES_KEY, PARQUET_MARK

_PARQUET_ERRORS = (OSError, pa.ArrowException, ValueError, KeyError)


class StepRange(NamedTuple):
    """Both ends count."""

    low: float
    high: float

    def overlaps(self, other: "StepRange") -> bool:
        return self.low <= other.high and other.low <= self.high


EVERY_STEP = StepRange(-float("inf"), float("inf"))


@dataclasses.dataclass
class Segment:
    """What is known of one file so far.

    Attributes:
        report: Gets a sentence for each piece of damage.
    """

    path: Path
    stream: Stream
    report: Callable[[str], None]
    sealed: bool = False
    _offset: int = 0
    _ranges: list[StepRange] = dataclasses.field(default_factory=list)
    _metadata: pq.FileMetaData | None = None

    def refresh(self, may_grow: bool) -> None:
        """Read what was appended since the last time."""
        if self.sealed:
            return None
        try:
            with self.path.open("rb") as file:
                self.sealed = file.read(len(PARQUET_MARK)) == PARQUET_MARK
                file.seek(self._offset)
                data = b"" if self.sealed else file.read()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            return self.refresh(may_grow)  # Another host sealed it under our hands.
        if self.sealed:
            return self._open_sealed()
        payloads, damaged, end = scan(data)
        for offset in damaged:
            self.report(f"Skipped a damaged record at byte {self._offset + offset} of {self.path}.")
        self._offset += end
        if end < len(data) and not may_grow:
            self.report(f"Skipped a torn or damaged record at byte {self._offset} of {self.path}.")
        if payloads:
            self._add(payloads)
        return None

    def _add(self, payloads: list[bytes]) -> None:
        raise NotImplementedError

    def _open_sealed(self) -> None:
        """Note which steps each row group covers. Subclasses drop what the journal gave them."""
        with self._reporting_damage("All records"):
            metadata = pq.read_metadata(self.path)
            groups = (metadata.row_group(index) for index in range(metadata.num_row_groups))
            self._ranges = [_step_range(group.column(0).statistics) for group in groups]
            self._metadata = metadata

    def _parquet(self) -> pq.ParquetFile:
        return pq.ParquetFile(self.path, metadata=self._metadata, page_checksum_verification=True)

    @contextmanager
    def _reporting_damage(self, what: str) -> Iterator[None]:
        try:
            yield
        except _PARQUET_ERRORS as error:
            self.report(f"{what} in {self.path} cannot be read: {str(error).strip()}")


class MetricSegment(Segment):
    """Keeps each series that has been asked for."""

    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        super().__init__(path, "metrics", report)
        self._decoder = MetricDecoder()
        self._series: defaultdict[str, list[Series]] = defaultdict(list)
        self._row_groups: dict[str, int] = {}

    def names(self) -> Collection[str]:
        return self._row_groups if self.sealed else self._series

    def read(self, names: Collection[str] | None, steps: StepRange) -> dict[str, Series]:
        """The series with these names, but for some that lie outside ``steps``."""
        wanted = [name for name in self.names() if names is None or name in names]
        if self.sealed:
            wanted = [
                name for name in wanted if steps.overlaps(self._ranges[self._row_groups[name]])
            ]
            if missing := [name for name in wanted if name not in self._series]:
                self._load(missing)
        found = {name: concatenate(self._series[name]) for name in wanted if name in self._series}
        self._series.update({name: [series] for name, series in found.items()})
        return found

    def _add(self, payloads: list[bytes]) -> None:
        for name, series in self._decoder.decode(payloads).items():
            self._series[name].append(series)
        if self._decoder.nameless:
            self.report(f"Skipped records whose metric names are damaged in {self.path}.")

    def _open_sealed(self) -> None:
        self._series.clear()
        super()._open_sealed()
        if self._metadata is not None:
            with self._reporting_damage("All records"):
                names = msgspec.json.decode(self._metadata.metadata[NAMES_KEY])
                self._row_groups = dict(zip(names, range(len(self._ranges)), strict=True))

    def _load(self, names: list[str]) -> None:
        with self._parquet() as file:
            for name in names:
                with self._reporting_damage(f"The values of {name}"):
                    table = file.read_row_group(self._row_groups[name], use_threads=False)
                    self._series[name] = [Series(*(column.to_numpy() for column in table.columns))]


class RecordSegment(Segment):
    """Rollouts, events or phases. Sealed ones are too large to keep, and are read on demand."""

    def __init__(self, path: Path, stream: Stream, report: Callable[[str], None]) -> None:
        super().__init__(path, stream, report)
        self._table = records.SCHEMAS[stream].empty_table()

    def parts(self, steps: StepRange) -> list[Callable[[Sequence[str]], pa.Table | None]]:
        """For each part that may hold some of ``steps``, a function that reads columns of it."""
        if not self.sealed:
            return [self._table.select]
        return [
            lambda columns, index=index: self._read(index, columns)  # type: ignore[misc]
            for index, covered in enumerate(self._ranges)
            if steps.overlaps(covered)
        ]

    def _read(self, row_group: int, columns: Sequence[str]) -> pa.Table | None:
        with (
            self._parquet() as file,
            self._reporting_damage(f"The {self.stream} of part {row_group}"),
        ):
            return file.read_row_group(row_group, columns, use_threads=False)
        return None

    def _add(self, payloads: list[bytes]) -> None:
        self._table = pa.concat_tables([self._table, records.decode(self.stream, payloads)])

    def _open_sealed(self) -> None:
        self._table = self._table.schema.empty_table()
        super()._open_sealed()


def _step_range(statistics: pq.Statistics | None) -> StepRange:
    if statistics is None or not statistics.has_min_max or statistics.null_count:
        return EVERY_STEP
    return StepRange(statistics.min, statistics.max)
