"""Stream frames into an MP4 that browsers play, and that appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.planes import PIXEL_FORMAT, Pixels, av, from_rgb
from torchrl_obs.run.export.destination import open_destination

_QUALITY = {"preset": "veryfast", "crf": "20"}
_SRGB = {"colorspace": "smpte170m", "color_range": "tv"}
_SRGB |= {"color_primaries": "bt709", "color_trc": "iec61966-2-1"}


class VideoWriter:
    """Takes frames of one size.

    Attributes:
        frames: How many were written.
    """

    def __init__(self, container: "av.container.OutputContainer", path: Path, fps: Fraction):
        self.frames = 0
        self._container = container
        self._path = path
        self._stream = container.add_stream("libx264", fps, options=_QUALITY | _SRGB)
        self._stream.pix_fmt = PIXEL_FORMAT
        self._time_base = 1 / fps

    def write(self, rgb: Pixels) -> None:
        """Add an array of height x width x 3. An odd side is padded by one pixel."""
        self.write_frame(from_rgb(rgb))

    def write_frame(self, frame: "av.VideoFrame") -> None:
        """Add a frame as :mod:`planes` makes them."""
        stream = self._stream
        if not self.frames:
            stream.width, stream.height = frame.width, frame.height
        elif (frame.width, frame.height) != (stream.width, stream.height):
            raise MontageError(
                f"Frame {self.frames} is {frame.width}x{frame.height}, but those before it "
                f"are {stream.width}x{stream.height}."
            )
        frame.pts, frame.time_base = self.frames, self._time_base
        # Or a decoded frame would keep the type that it had in its source.
        frame.pict_type = av.video.frame.PictureType.NONE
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
def write_video(path: Path, fps: float | Fraction) -> Iterator[VideoWriter]:
    """``path`` is replaced when the block ends, and left as it was if the block raises."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise MontageError(f"{path} is a pipe or a device. Name a file.")
    with open_destination(path, force=True) as draft:
        # By name, since the file is opened again to move its index to the front.
        container = av.open(draft.name, "w", format="mp4", options={"movflags": "+faststart"})
        try:
            writer = VideoWriter(container, path, frame_rate(fps))
            yield writer
            writer._finish()
        finally:
            with suppress(av.FFmpegError):
                container.close()


def frame_rate(fps: float | Fraction) -> Fraction:
    """The nearest rate that a file can state.

    >>> frame_rate(30000 / 1001)
    Fraction(30000, 1001)
    """
    return Fraction(fps).limit_denominator(10_000)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise MontageError(f"Cannot write {path}: {error.strerror}.") from None
