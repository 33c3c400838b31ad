"""Stream frames into an MP4 that browsers play, and that appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer

from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.planes import PIXEL_FORMAT, Converter, Pixels, size_of
from torchrl_obs.montage.timing import frame_rate
from torchrl_obs.run.export.destination import open_destination

# For videos that are kept with each checkpoint, and are encoded once more in a film.
COMPACT = {"preset": "veryfast", "crf": "20"}
# The quickest search for motion, with those tools that save bits at little cost, and finer colour
# and B-frames. benchmarks/montage.py compares its quality with that of imageio's defaults.
QUICK = {
    "preset": "ultrafast",
    "crf": "22",
    "x264-params": "cabac=1:no-deblock=0:8x8dct=1:bframes=3:pbratio=1.1:chroma-qp-offset=-2",
}
_COLOURS = {
    "colorspace": "smpte170m",
    "color_range": "tv",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",  # sRGB, as renderers draw.
}
# Each holds frames of its own, so their number must not follow a large machine's cores.
THREADS = min(os.cpu_count() or 1, 8)


class VideoWriter:
    """Takes frames of one size.

    Attributes:
        frames: How many were written.
    """

    def __init__(
        self, container: OutputContainer, path: Path, fps: Fraction, tuning: dict[str, str]
    ) -> None:
        self.frames = 0
        self._container = container
        self._path = path
        self._converter = Converter()
        self._stream = container.add_stream("libx264", fps, options=tuning | _COLOURS)
        self._stream.pix_fmt = PIXEL_FORMAT
        self._stream.thread_type = "FRAME"
        self._stream.thread_count = THREADS + 1

    def write(self, rgb: Pixels) -> None:
        """Add an array of height x width x 3. An odd side is padded by one pixel."""
        self.write_picture(self._converter.from_rgb(rgb))

    def write_picture(self, picture: Pixels) -> None:
        """Add a picture as ``planes`` makes them."""
        stream, (width, height) = self._stream, size_of(picture)
        if not self.frames:
            stream.width, stream.height = width, height
        elif (width, height) != (stream.width, stream.height):
            raise MontageError(
                f"Frame {self.frames} is {width}x{height}, but those before it are "
                f"{stream.width}x{stream.height}."
            )
        frame = av.VideoFrame.from_numpy_buffer(picture, format=PIXEL_FORMAT)
        frame.pts = self.frames
        with _writing(self._path):
            self._container.mux(stream.encode(frame))
        self.frames += 1

    def _finish(self) -> None:
        if not self.frames:
            raise MontageError(f"There are no frames to write to {self._path}.")
        with _writing(self._path):
            self._container.mux(self._stream.encode(None))
            self._container.close()


@contextmanager
def write_video(
    path: Path, fps: float | Fraction, tuning: dict[str, str] = COMPACT
) -> Iterator[VideoWriter]:
    """``path`` is replaced when the block ends, and left as it was if the block raises."""
    check_destination(path)
    with open_destination(path, force=True) as draft:
        # By name, since the file is opened again to move its index to the front.
        container = av.open(draft.name, "w", format="mp4", options={"movflags": "+faststart"})
        try:
            writer = VideoWriter(container, path, frame_rate(fps), tuning)
            yield writer
            writer._finish()
        finally:
            with suppress(av.FFmpegError):
                container.close()


def check_destination(path: Path) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise MontageError(f"{path} is {kind}. Name a file.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise MontageError(f"Cannot write {path}: {error.strerror}.") from None
