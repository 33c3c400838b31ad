"""Pictures as the encoder takes them: luma, then two planes of half-size chroma, in one array.

Their sides are even, and their colours are BT.601 in the limited range. That is what most clips
hold already, and what programs assume that do not read a file's tags.
"""

from typing import TypeAlias

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
PIXEL_FORMAT = "yuv420p"

# FFmpeg's numbers for "unspecified" and the two names of BT.601.
_BT601 = (2, 5, 6)
_ACCURATE = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_FROM_RGB = np.array(
    [[65.481, 128.553, 24.966], [-37.797, -74.203, 112.0], [112.0, -93.786, -18.214]]
)


class Converter:
    """Makes pictures of frames. It keeps its scalers, which are slow to set up."""

    def __init__(self) -> None:
        self._to_rgb, self._to_yuv = VideoReformatter(), VideoReformatter()

    def from_rgb(self, rgb: Pixels) -> Pixels:
        """An odd side gains a copy of its last row or column: browsers play only even ones."""
        height, width, _ = rgb.shape
        if height % 2 or width % 2:
            rgb = np.pad(rgb, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        return self._converted(av.VideoFrame.from_ndarray(rgb, format="rgb24"))

    def from_frame(self, frame: av.VideoFrame) -> Pixels:
        """A copy, which may be drawn on."""
        if frame.width % 2 or frame.height % 2:
            rgb = self._to_rgb.reformat(frame, format="rgb24", interpolation=_ACCURATE, threads=1)
            return self.from_rgb(_pixels(rgb))
        is_limited = frame.color_range != ColorRange.JPEG
        if frame.format.name == PIXEL_FORMAT and frame.colorspace in _BT601 and is_limited:
            return _pixels(frame)
        return self._converted(frame)

    def _converted(self, frame: av.VideoFrame) -> Pixels:
        converted = self._to_yuv.reformat(
            frame,
            format=PIXEL_FORMAT,
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            interpolation=_ACCURATE,
            threads=1,
        )
        return _pixels(converted)


def size_of(picture: Pixels) -> tuple[int, int]:
    """Width and height."""
    return picture.shape[1], picture.shape[0] * 2 // 3


def planes_of(picture: Pixels) -> list[Pixels]:
    """Views of Y, Cb and Cr."""
    width, height = size_of(picture)
    return [picture[:height], *picture[height:].reshape(2, height // 2, width // 2)]


def to_ycbcr(rgb: Pixels) -> NDArray[np.float64]:
    """The values that the planes hold for colours, which lie along the last axis.

    >>> to_ycbcr(np.array([255, 255, 255])).round().tolist()
    [235.0, 128.0, 128.0]
    """
    return np.asarray(rgb / 255 @ _FROM_RGB.T + (16, 128, 128), np.float64)


def crossfade(outgoing: Pixels, incoming: Pixels, weight: float) -> Pixels:
    """``weight`` is the share of the incoming picture."""
    mixed = np.subtract(incoming, outgoing, dtype=np.float32)
    mixed *= weight
    mixed += outgoing
    return np.rint(mixed, out=mixed).astype(np.uint8)


def _pixels(frame: av.VideoFrame) -> Pixels:
    return np.asarray(frame.to_ndarray(), np.uint8)
