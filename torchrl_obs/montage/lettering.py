"""Rasterise each label once, at one size that fits all of them into the frame."""

import math
import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.labels import Label
from torchrl_obs.montage.options import MontageOptions
from torchrl_obs.montage.overlay import Overlay
from torchrl_obs.montage.planes import to_ycbcr
from torchrl_obs.montage.rewards import Colour, RewardCurve, caption
from torchrl_obs.montage.timing import as_typed

# The chart's panel, in font sizes.
_PANEL_WIDTH, _PANEL_HEIGHT, _PADDING, _CAPTION = 8, 4, 0.35, 0.7
_DARK_PANEL, _LIGHT_PANEL = (0, 0, 0, 170), (255, 255, 255, 200)


class Lettering:
    """The look of labels. Making one checks the font and its colour."""

    def __init__(self, options: MontageOptions, curve: RewardCurve | None) -> None:
        self._options, self._curve = options, curve
        self._colour = _colour(options.font_color)
        self._font = _load_font(options.font_path)

    def fit(
        self, labels: Sequence[Label], frame: tuple[int, int], warn: Callable[[str], None]
    ) -> int:
        """The font size: the one that was asked for, or else the largest that fits."""
        room = [side - 2 * self._margin(frame) for side in frame]
        if min(room) <= 0:
            raise MontageError(
                f"--margin_pct {self._options.margin_pct:g} leaves no room for a label in frames "
                f"of {frame[0]}x{frame[1]}."
            )

        def overflows(size: int) -> bool:
            extents = (self._extent(label, size) for label in labels)
            return any(width > room[0] or height > room[1] for width, height in extents)

        asked = min(max(1, _percent(frame[1], self._options.text_height_pct)), max(frame))
        if not overflows(asked):
            return asked
        if not (fitting := bisect_left(range(1, asked), True, key=overflows)):
            warn(f"Frames of {frame[0]}x{frame[1]} are too small for a label, so it is cut off.")
        return max(1, fitting)

    def overlay(self, label: Label, size: int, frame: tuple[int, int]) -> Overlay:
        location, margin = self._options.text_location, self._margin(frame)
        width, height = self._extent(label, size)
        canvas = Image.new("RGBA", (width, height))
        parts = [self._text(label.text, size)]
        if self._curve:
            parts.append(self._panel(self._curve, label.iteration, size))
        # The text is at the frame's edge, and the chart on its inner side.
        tops = (
            (0, height - parts[-1].height) if "top" in location else (height - parts[0].height, 0)
        )
        for part, top in zip(parts, tops, strict=False):
            canvas.paste(part, (_aligned(width - part.width, 0, location, "left"), top))
        left = _aligned(frame[0] - width, margin, location, "left")
        return Overlay(canvas, left, _aligned(frame[1] - height, margin, location, "top"), frame)

    def _margin(self, frame: tuple[int, int]) -> int:
        is_centred = self._options.text_location == "center"
        return 0 if is_centred else _percent(frame[1], self._options.margin_pct)

    def _extent(self, label: Label, size: int) -> tuple[int, int]:
        left, top, right, bottom = self._box(label.text, size)
        if not self._curve:
            return right - left, bottom - top
        chart_height = math.ceil((_PANEL_HEIGHT + _PADDING) * size)
        return max(right - left, _PANEL_WIDTH * size), bottom - top + chart_height

    def _box(self, text: str, size: int) -> list[int]:
        box = self._font.font_variant(size=size).getbbox(text, stroke_width=_outline(size))
        return [round(edge) for edge in box]

    def _text(self, text: str, size: int) -> Image.Image:
        left, top, right, bottom = self._box(text, size)
        image = Image.new("RGBA", (right - left, bottom - top))
        font, outline = self._font.font_variant(size=size), _outline(size)
        ImageDraw.Draw(image).text(
            (-left, -top), text, self._colour, font, stroke_width=outline, stroke_fill="black"
        )
        return image

    def _panel(self, curve: RewardCurve, iteration: int, size: int) -> Image.Image:
        width, height, padding = _PANEL_WIDTH * size, _PANEL_HEIGHT * size, round(_PADDING * size)
        ground = _DARK_PANEL if to_ycbcr(np.array(self._colour))[0] > 100 else _LIGHT_PANEL
        panel = Image.new("RGBA", (width, height), ground)
        title = self._text(caption(curve.at(iteration)), max(1, round(_CAPTION * size)))
        title.thumbnail((width - 2 * padding, height))
        panel.alpha_composite(title, (padding, padding))
        top = padding + size
        chart = curve.draw(iteration, (width - 2 * padding, height - padding - top), self._colour)
        panel.alpha_composite(chart, (padding, top))
        return panel


def _colour(name: str) -> Colour:
    with suppress(ValueError):
        red, green, blue, *_ = ImageColor.getrgb(name)
        if max(red, green, blue) <= 255:
            return red, green, blue
    raise MontageError(f"--font_color must be a name or a hex code like '#ffcc00', got {name!r}.")


def _load_font(path: str | os.PathLike[str] | None) -> ImageFont.FreeTypeFont:
    if path is None:
        return cast(ImageFont.FreeTypeFont, ImageFont.load_default(size=10))
    file = os.path.expanduser(path)
    if not os.path.isfile(file):
        raise MontageError(f"--font_path {file} is no file.")
    try:
        return ImageFont.FreeTypeFont(file)
    except OSError as error:
        raise MontageError(f"--font_path {file} is no TrueType font: {error}.") from None


def _aligned(slack: int, margin: int, location: str, start: str) -> int:
    """The offset along one axis, whose low end is called ``start``."""
    if location == "center":
        return slack // 2
    return margin if start in location else slack - margin


def _outline(size: int) -> int:
    return max(1, _percent(size, 8))


def _percent(length: int, percent: float) -> int:
    return round(length * as_typed(percent) / 100)
