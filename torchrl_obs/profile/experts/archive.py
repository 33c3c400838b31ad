"""The members of the zip that ``torch.save`` writes, which are never compressed.

A dump is many thousands of tiny zips, and ``zipfile`` would take most of the time for them.
"""

import struct
import zlib

from torchrl_obs.profile.problems import ProfileError

_END = struct.Struct("<10xH4xI")  # How many members there are, and where their list is.
_ENTRY = struct.Struct("<10xH4xII4xHHH8xI")
_LOCAL = struct.Struct("<26xHH")


class Archive:
    """Members go by their names within the one folder that holds them all."""

    def __init__(self, data: bytes) -> None:
        if (end := data.rfind(b"PK\x05\x06")) < 0:
            raise ProfileError("It is cut short: the zip has no end.")
        self._data, self._members = data, {}
        count, at = _END.unpack_from(data, end)
        for _ in range(count):
            method, crc, size, name_size, extra, comment, offset = _ENTRY.unpack_from(data, at)
            at += _ENTRY.size
            self._members[data[at : at + name_size].partition(b"/")[2]] = method, crc, size, offset
            at += name_size + extra + comment

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._members

    def read(self, name: str) -> bytes:
        if (member := self._members.get(name.encode())) is None:
            raise ProfileError(f"It is a zip without {name:.40}, so torch.save did not write it.")
        method, crc, size, offset = member
        if method:
            raise ProfileError("It is a compressed zip, so torch.save did not write it.")
        start = offset + _LOCAL.size + sum(_LOCAL.unpack_from(self._data, offset))
        content = self._data[start : start + size]
        if crc and zlib.crc32(content) != crc:  # torch can be told to write no checksums.
            raise ProfileError(f"It is damaged: the checksum of {name:.40} is wrong.")
        return content
