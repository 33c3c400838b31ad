"""Where a journal has which steps, so that its rows need not stay in memory."""

from typing import NamedTuple
from zlib import crc32

from torchrl_obs.recording import records
from torchrl_obs.recording.frames import frame
from torchrl_obs.run.storage.segments import StepRange

_ZONES_AT_ONCE = 32
_LEAST_ROWS_IN_A_ZONE = 16
_HEADER_SIZE = len(frame(b""))


class Mark(NamedTuple):
    """A place between two frames, with the number and the checksum of the payloads before it."""

    offset: int = 0
    rows: int = 0
    checksum: int = 0


class JournalIndex:
    """Cuts a journal into zones, and knows the steps in each."""

    def __init__(self) -> None:
        self._marks, self._steps = [Mark()], list[StepRange]()

    def __bool__(self) -> bool:
        return bool(self._steps)

    def add(self, payloads: list[bytes], end: int) -> None:
        """The journal's next payloads, which reach to the byte ``end``."""
        size = max(_LEAST_ROWS_IN_A_ZONE, len(payloads) // _ZONES_AT_ONCE)
        if self._marks[-1].offset + sum(map(len, payloads)) + _HEADER_SIZE * len(payloads) != end:
            return self._add_zone(payloads, end)  # With damage among them, lengths give no offsets.
        for start in range(0, len(payloads), size):
            self._add_zone(payloads[start : start + size])
        return None

    def around(self, steps: StepRange) -> tuple[Mark, Mark] | None:
        """The stretch of the journal that has all its records of these steps."""
        zones = [zone for zone, covered in enumerate(self._steps) if steps.overlaps(covered)]
        return (self._marks[zones[0]], self._marks[zones[-1] + 1]) if zones else None

    def _add_zone(self, payloads: list[bytes], end: int | None = None) -> None:
        (offset, rows, checksum), joined = self._marks[-1], b"".join(payloads)
        end = end or offset + len(joined) + _HEADER_SIZE * len(payloads)
        self._steps.append(StepRange(*records.step_range(payloads)))
        self._marks.append(Mark(end, rows + len(payloads), crc32(joined, checksum)))
