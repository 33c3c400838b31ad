"""Pictures as the encoder takes them: planes of luma and half-size chroma, with even sides."""

from typing import TypeAlias

from torchrl_obs.extras import require_extra

require_extra("video", "av", "PIL")

import av  # noqa: E402
import numpy as np  # noqa: E402
from av.video.reformatter import ColorRange, Colorspace  # noqa: E402
from numpy.typing import NDArray  # noqa: E402

Pixels: TypeAlias = NDArray[np.uint8]
PIXEL_FORMAT = "yuv420p"


def even(side: int) -> int:
    return side + side % 2


def from_rgb(rgb: Pixels) -> av.VideoFrame:
    """An odd side gains a copy of its last row or column: browsers play only even ones."""
    height, width, _ = rgb.shape
    if height % 2 or width % 2:
        rgb = np.pad(rgb, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    # BT.601 is also what programs assume that do not read a file's tags.
    return av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(
        format=PIXEL_FORMAT, dst_colorspace=Colorspace.ITU601, dst_color_range=ColorRange.MPEG
    )
