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
    caller holds a lock, but a signal handler may still raise, or log, after any function call. So
    bytes go to a fixed offset, where writing them twice is harmless, and related attributes
    change with no call in between.

    Args:
        stream: Names the files.
        folder: Gives the writer's folder, and creates it if need be.
        on_full: Gets each segment that will not grow again.

    Attributes:
        end: The number of the latest segment and its size, once there is one.
        dropped: How many appends found the backlog full.
    """

    def __init__(
        self, stream: Stream, folder: Callable[[], Path], on_full: Callable[[Stream, Path], None]
    ) -> None:
        self._stream, self._folder, self._on_full = stream, folder, on_full
        self._number = self._size = 0
        self._descriptor: int | None = None
        self._uses: dict[bytes, int] = {}
        self.path: Path | None = None
        self.end: tuple[int, int] | None = None
        self.backlog = bytearray()
        self.dropped = 0

    def append(self, frames: bytes, declaration: bytes = b"") -> None:
        """Write ``frames``, which cannot be read without ``declaration``.

        That is written at its 1st, 2nd, 4th, 8th... use in a segment, so that one stretch of
        damage does not cost all that depends on it.
        """
        if len(self.backlog) > MAX_BACKLOG_BYTES:
            self.dropped += 1  # Unless the next line finds room.
            self.flush()
            self.dropped -= 1
        uses = self._uses[declaration] + 1 if declaration in self._uses else 1
        self._uses[declaration] = uses
        self.backlog += frames if uses & (uses - 1) else declaration + frames
        self.flush()

    def flush(self) -> None:
        backlog = self.backlog
        while backlog:
            if self._descriptor is None:
                self._open()
                continue
            before = self.end
            written = os.pwrite(self._descriptor, backlog, self._size)
            if self.end is before:  # Or a signal handler has done all this.
                del backlog[:written]
                self._size += written
                self.end = self._number, self._size
        if self._size >= SEGMENT_BYTES and self.path:
            path, descriptor, self._descriptor = self.path, self._descriptor, None
            self._number, self._size, self._uses = self._number + 1, 0, {}
            if descriptor is not None:
                os.close(descriptor)
            self._on_full(self._stream, path)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _open(self) -> None:
        number = self._number
        path = self._folder() / segment_name(self._stream, number)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        if self._descriptor is None and self._number == number:
            self.path, self._descriptor = path, descriptor
        else:  # A signal handler was quicker.
            os.close(descriptor)
