"""Check the checkpoints' videos, and read them a frame at a time."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from threading import Event
from typing import NamedTuple, cast

import av
from av.container import InputContainer

from torchrl_obs.montage.encoding import THREADS
from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.options import MAX_FPS, MIN_FPS
from torchrl_obs.montage.planes import Converter, Pixels
from torchrl_obs.montage.timing import frame_rate

MAX_SIDE = 8192


class Clip(NamedTuple):
    """A video that was decoded to its end."""

    path: Path
    size: tuple[int, int]
    fps: Fraction
    frames: int


def check_clip(path: Path, warn: Callable[[str], None], stop: Event | None = None) -> Clip:
    """Only decoding finds all damage, and a count that is right where the file's own is not."""
    with _opened(path) as stream:
        size = stream.width, stream.height
        if max(size) > MAX_SIDE:
            raise MontageError(
                f"{path} is {_shown(size)}, and {MAX_SIDE} pixels a side is the limit."
            )
        stream.codec_context.options = {"skip_loop_filter": "all"}  # Nobody sees these frames.
        frames = 0
        for _ in _decoded(path, stream, size):
            if stop and stop.is_set():
                raise CancelledError
            frames += 1
        if not frames:
            raise MontageError(f"{path} has no frames.")
        fps = _rate(path, stream, frames)
        if frames + 1 < (stated := stream.frames or _frames_by_length(stream, fps)):
            warn(f"{path} states {stated} frames, and shows {frames}. It may be cut off.")
        return Clip(path, size, fps, frames)


def check_alike(clips: Sequence[Clip], rates_too: bool) -> None:
    for clip in clips[1:]:
        first = clips[0]
        if clip.size != first.size:
            raise MontageError(
                f"The videos differ in size: {first.path} is {_shown(first.size)}, and "
                f"{clip.path} is {_shown(clip.size)}."
            )
        # Programs write 29.97 as 2997/100 or as 30000/1001.
        if rates_too and not math.isclose(clip.fps, first.fps, rel_tol=2e-4):
            raise MontageError(
                f"The videos differ in frame rate: {first.path} has {float(first.fps):g}, and "
                f"{clip.path} has {float(clip.fps):g}. Pass --fps."
            )


def pictures(
    clip: Clip, positions: Iterable[int], draw: Callable[[Pixels], None]
) -> Iterator[Pixels]:
    """The frames at positions that never fall, each drawn on once."""
    converter, shown = Converter(), None
    with _opened(clip.path) as stream:
        stream.thread_type, stream.thread_count = "FRAME", max(1, THREADS // 2)
        with closing(_decoded(clip.path, stream, clip.size)) as decoded:
            frames = enumerate(decoded)
            for position in positions:
                if position != shown:
                    frame = next((frame for at, frame in frames if at == position), None)
                    if frame is None:
                        raise MontageError(f"{clip.path} was changed while the film was made.")
                    draw(picture := converter.from_frame(frame))
                    shown = position
                yield picture


@contextmanager
def _opened(path: Path) -> Iterator[av.VideoStream]:
    if not path.is_file():
        raise MontageError(f"{path} is no file.")
    if not path.stat().st_size:
        raise MontageError(f"{path} is empty.")
    try:
        # A relative path with a colon would be taken for an address.
        with av.open(str(path.absolute()), metadata_errors="ignore") as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise MontageError(f"{path} has no frames: it holds no video that can be decoded.")
            stream = container.streams.video[0]
            stream.thread_count = 1
            yield stream
    except av.FFmpegError as error:
        raise MontageError(f"Cannot read {path} as a video: {error.strerror}.") from None


def _decoded(
    path: Path, stream: av.VideoStream, size: tuple[int, int]
) -> Generator[av.VideoFrame, None, None]:
    for packet in cast(InputContainer, stream.container).demux(stream):
        frames = stream.decode(packet)
        if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
            raise MontageError(f"{path} is damaged or cut off.")
        if any((frame.width, frame.height) != size for frame in frames):
            raise MontageError(f"{path} changes its frame size midway.")
        yield from frames


def _frames_by_length(stream: av.VideoStream, fps: Fraction) -> int:
    """0 if it is unknown, as when the length may be that of the sound."""
    container = cast(InputContainer, stream.container)
    length = container.duration if len(container.streams) == 1 else None
    return round((length or 0) * fps / av.time_base)


def _rate(path: Path, stream: av.VideoStream, frames: int) -> Fraction:
    nominal, mean = stream.guessed_rate, stream.average_rate
    # The mean is a little off where the last frame has no length. Otherwise frames are uneven.
    is_even = nominal and mean and abs(frames * nominal / mean - frames) <= 1 < frames
    rate = nominal if is_even else mean or nominal
    if not rate or not MIN_FPS <= rate <= MAX_FPS:
        raise MontageError(f"{path} states no frame rate from {MIN_FPS} to {MAX_FPS}.")
    return frame_rate(rate)


def _shown(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"
