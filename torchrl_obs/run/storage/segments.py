"""Follow one segment, whether it is a growing journal or sealed."""

import errno
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from torchrl_obs.recording.frames import MARK, scan
from torchrl_obs.recording.sealed_file import PARQUET_MARK, DamageError, SealedFile


class StepRange(NamedTuple):
    """Both ends count."""

    low: float
    high: float

    def overlaps(self, other: "StepRange") -> bool:
        return max(self.low, other.low) <= min(self.high, other.high)

    def within(self, low: float, high: float) -> "StepRange":
        return StepRange(max(self.low, low), min(self.high, high))

    def widened(self, low: float, high: float) -> "StepRange":
        return StepRange(min(self.low, low), max(self.high, high))


EVERY_STEP = StepRange(-math.inf, math.inf)
NO_STEPS = StepRange(math.inf, -math.inf)


class Room:
    """How many more bytes a run's segments may keep in memory."""

    def __init__(self, size: int) -> None:
        self._left = size

    def take(self, size: int) -> bool:
        fits = size <= self._left
        self._left -= size if fits else 0
        return fits


class Segment:
    """What is known of one file so far.

    Args:
        path: Of the file.
        report: Gets a sentence for each piece of damage.
    """

    def __init__(self, path: Path, report: Callable[[str], None], room: Room) -> None:
        self.path, self._report, self._room = path, report, room
        self._offset = self._size = 0
        self._sealed: SealedFile | None = None
        self._ranges: list[StepRange] = []

    @property
    def extent(self) -> int:
        """Changes when the file has gained records, or was sealed."""
        return -1 if self._sealed else self._offset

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


def _step_range(statistics: pq.Statistics | None) -> StepRange:
    if statistics is None or not statistics.has_min_max or statistics.null_count:
        return EVERY_STEP
    return StepRange(statistics.min, statistics.max)
