"""Metrics in a journal: their names once, then rows of packed float64."""

import hashlib
import struct
from collections import defaultdict
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from torchrl_obs.recording.frames import frame
from torchrl_obs.recording.state import ROW_START
from torchrl_obs.signals import is_training_reward

# The series that holds the wall time of each record.
WALL_TIME = "_wall_time"

_ID_SIZE = 8
_NAMES_FOLLOW = bytes(_ID_SIZE)


class Series(NamedTuple):
    """The values of one metric, in the order of writing."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]


class RowLayout:
    """How to pack the rows that have these names."""

    __slots__ = ("declaration", "id", "pack", "rewards")

    def __init__(self, names: tuple[str, ...]) -> None:
        encoded = msgspec.msgpack.encode(names)
        self.id = _layout_id(encoded)
        self.declaration = frame(_NAMES_FOLLOW + encoded)
        self.pack = struct.Struct(f"{ROW_START.format}{len(names)}d").pack
        self.rewards = list(filter(is_training_reward, names))


class MetricDecoder:
    """Decodes one segment, in as many pieces as it arrives in.

    Attributes:
        nameless: Rows whose names were damaged. They wait for the next copy of those.
    """

    def __init__(self) -> None:
        self._names: dict[bytes, list[str]] = {}
        self.nameless: list[bytes] = []

    def decode(self, payloads: list[bytes]) -> dict[str, Series]:
        payloads, self.nameless = self.nameless + payloads, []
        positions = defaultdict(list)
        for position, payload in enumerate(payloads):
            positions[payload[:_ID_SIZE]].append(position)
        for position in positions.pop(_NAMES_FOLLOW, ()):
            encoded = payloads[position][_ID_SIZE:]
            self._names[_layout_id(encoded)] = [WALL_TIME, *msgspec.msgpack.decode(encoded)]

        pieces = defaultdict(list)
        for layout_id, rows in positions.items():
            if layout_id not in self._names:
                self.nameless += [payloads[row] for row in rows]
                continue
            words = np.frombuffer(b"".join([payloads[row] for row in rows]), "<f8")
            _, steps, *columns = words.reshape(len(rows), -1).T.copy()
            for name, values in zip(self._names[layout_id], columns, strict=True):
                pieces[name].append((rows, Series(steps.view("<i8"), values)))
        return {name: _in_written_order(parts) for name, parts in pieces.items()}


def concatenate(parts: list[Series]) -> Series:
    return parts[0] if len(parts) == 1 else Series(*map(np.concatenate, zip(*parts, strict=True)))


def _in_written_order(parts: list[tuple[list[int], Series]]) -> Series:
    series = concatenate([series for _, series in parts])
    if len(parts) == 1:
        return series
    order = np.concatenate([rows for rows, _ in parts]).argsort(kind="stable")
    return Series(series.steps[order], series.values[order])


def _layout_id(encoded_names: bytes) -> bytes:
    return hashlib.blake2b(encoded_names, digest_size=_ID_SIZE).digest()
