"""One stream of one writer: a series of append-only files."""

import os
from collections.abc import Callable
from pathlib import Path

from torchrl_obs.recording.layout import Stream, segment_name

SEGMENT_BYTES = 4 << 20
MAX_BACKLOG_BYTES = 32 << 20


class Journal:
    """Appends frames with one system call each, so that they outlive the process.

    What the disk refuses waits in memory, up to a limit, and goes out before the next frame. The
    caller holds a lock.

    Args:
        stream: Names the files.
        folder: Gives the writer's folder, and creates it if need be.
        on_full: Gets each segment that will not grow again.

    Attributes:
        dropped: How many appends found the backlog full.
    """

    def __init__(
        self, stream: Stream, folder: Callable[[], Path], on_full: Callable[[Stream, Path], None]
    ) -> None:
        self._stream, self._folder, self._on_full = stream, folder, on_full
        self._number = self._size = 0
        self._descriptor: int | None = None
        self._declared: set[bytes] = set()
        self.path: Path | None = None
        self.backlog = bytearray()
        self.dropped = 0

    def append(self, frames: bytes, declaration: bytes = b"") -> None:
        """Write ``frames``, after ``declaration`` if this segment does not hold it yet."""
        if len(self.backlog) > MAX_BACKLOG_BYTES:
            self.dropped += 1  # Unless the next line finds room.
            self.flush()
            self.dropped -= 1
        if declaration not in self._declared:
            frames = declaration + frames
            self._declared.add(declaration)
        self.backlog += frames
        self.flush()

    def flush(self) -> None:
        backlog = self.backlog
        while backlog:
            if self._descriptor is None:
                self.path = self._folder() / segment_name(self._stream, self._number)
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            written = os.write(self._descriptor, backlog)
            del backlog[:written]
            self._size += written
        if self._size >= SEGMENT_BYTES and self.path:
            self._number, self._size = self._number + 1, 0
            self._declared.clear()
            self.close()
            self._on_full(self._stream, self.path)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
