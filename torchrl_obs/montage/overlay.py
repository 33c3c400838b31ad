"""Blend an image into pictures, touching only its rectangle."""

import numpy as np
from PIL import Image

from torchrl_obs.montage.planes import Pixels, planes_of, to_ycbcr


class Overlay:
    """An RGBA image at a place in frames of some width and height."""

    def __init__(self, image: Image.Image, x: int, y: int, frame: tuple[int, int]) -> None:
        # A chroma sample covers two pixels each way, so the rectangle has even edges.
        left, top = (max(0, edge) // 2 * 2 for edge in (x, y))
        ends = min(frame[0], x + image.width), min(frame[1], y + image.height)
        right, bottom = (edge + edge % 2 for edge in ends)
        rgba = np.asarray(image.crop((left - x, top - y, right - x, bottom - y)))
        alpha = rgba[..., 3] / 255
        inks = np.moveaxis(to_ycbcr(rgba[..., :3]), -1, 0) * alpha
        self._layers = []
        for ink, step in zip(inks, (1, 2, 2), strict=True):
            area = slice(top // step, bottom // step), slice(left // step, right // step)
            # In 256ths, with a half added for rounding.
            kept = np.rint(256 * (1 - _reduced(alpha, step))).astype(np.uint16)
            added = np.rint(256 * _reduced(ink, step) + 128).astype(np.uint16)
            self._layers.append((area, kept, added))

    def draw(self, picture: Pixels) -> None:
        for plane, (area, kept, added) in zip(planes_of(picture), self._layers, strict=True):
            plane[area] = (plane[area] * kept + added) >> 8


def _reduced(values: np.ndarray, step: int) -> np.ndarray:
    height, width = values.shape
    return np.asarray(values.reshape(height // step, step, width // step, step).mean(axis=(1, 3)))
