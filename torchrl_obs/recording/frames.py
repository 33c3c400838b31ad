"""Length-prefixed, checksummed frames, which can be found again after damage."""

import struct
from typing import NamedTuple
from zlib import crc32

# Not valid UTF-8, so no recorded text can hold a frame.
MARK = b"\xf7\xc0RL"
_HEADER = struct.Struct("<4sII")


class Scan(NamedTuple):
    """What a run of bytes holds.

    Attributes:
        payloads: Of the whole frames.
        damaged: The offsets of stretches that lie between whole frames and are none.
        end: The offset after the last whole frame. What follows may still be being written.
    """

    payloads: list[bytes]
    damaged: list[int]
    end: int


def frame(payload: bytes) -> bytes:
    return _HEADER.pack(MARK, len(payload), crc32(payload)) + payload


def scan(data: bytes) -> Scan:
    """Find every whole frame.

    >>> scan(frame(b"a") + b"noise" + frame(b"b") + frame(b"torn")[:-1])
    Scan(payloads=[b'a', b'b'], damaged=[13], end=31)
    """
    payloads, damaged, offset, end = [], [], 0, 0
    size, header_size, unpack = len(data), _HEADER.size, _HEADER.unpack_from
    while 0 <= offset <= size - header_size:
        mark, length, checksum = unpack(data, offset)
        stop = offset + header_size + length
        if mark == MARK and length and stop <= size:
            payload = data[stop - length : stop]
            if crc32(payload) == checksum:
                if offset != end:
                    damaged.append(end)
                payloads.append(payload)
                offset = end = stop
                continue
        offset = data.find(MARK, offset + 1)
    return Scan(payloads, damaged, end)
