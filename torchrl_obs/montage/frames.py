"""From the frames of any loop to RGB arrays, one at a time."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from torchrl_obs.guard import MetricError
from torchrl_obs.montage.planes import Pixels

Channels = Literal["first", "last"]

_CHANNEL_COUNTS = (1, 3, 4)
# Resampling filters ring a little past black and white.
_OVERSHOOT = 0.25


def split_batch(episodes: Any) -> list[Any]:
    """A batched rollout, or an array with a batch axis, holds an episode for each environment."""
    time_axes = 1 if _is_tensordict(episodes) else 4
    if getattr(episodes, "ndim", 0) <= time_axes:
        return [episodes]
    return [episode for row in episodes for episode in split_batch(row)]


def rgb_frames(episode: Any, channels: Channels | None) -> Iterator[Pixels]:
    """Arrays of height x width x 3. One frame at a time leaves its device."""
    for frame in _frames(episode):
        yield _to_uint8(_to_three_channels(_to_array(frame), channels))


def _frames(episode: Any) -> Iterator[Any]:
    shape = tuple(getattr(episode, "shape", ()))
    if len(shape) == 3 and (shape[0] == 3 or shape[-1] in _CHANNEL_COUNTS):
        raise MetricError(
            f"An episode of shape {shape} could be one colour frame or several grey ones. "
            "Give it four axes: time, then height, width and channels."
        )
    step: Any = None
    for step in episode:
        yield _pixels(step) if _is_tensordict(step) else step
    # What the last action led to, such as the fall, is in no step's own pixels.
    if _is_tensordict(step) and (last := step.get(("next", "pixels"), None)) is not None:
        yield last


def _is_tensordict(value: Any) -> bool:
    return hasattr(value, "batch_size") and hasattr(value, "keys")


def _pixels(step: Any) -> Any:
    if (pixels := step.get("pixels", None)) is None:
        raise MetricError(
            "The rollout has no 'pixels'. Make its environment with from_pixels=True, "
            "or pass the entry that holds the frames."
        )
    return pixels


def _to_array(frame: Any) -> np.ndarray[Any, Any]:
    if frame is None:
        raise MetricError("A frame is None. Make the environment with render_mode='rgb_array'.")
    if hasattr(frame, "detach"):
        frame = frame.detach().cpu()
        # NumPy has no bfloat16.
        frame = frame.float() if frame.is_floating_point() else frame
    array = np.asarray(frame)
    if array.dtype.kind not in "buif":
        raise MetricError(f"A frame must be an array of numbers, got {type(frame).__name__}.")
    return array


def _to_three_channels(
    frame: np.ndarray[Any, Any], channels: Channels | None
) -> np.ndarray[Any, Any]:
    if frame.ndim == 2:
        frame, channels = frame[..., None], "last"
    layouts = [
        layout
        for layout, axis in (("first", 0), ("last", -1))
        if frame.ndim == 3 and frame.shape[axis] in _CHANNEL_COUNTS and channels in (None, layout)
    ]
    if not layouts or not frame.size:
        raise MetricError(
            f"A frame has shape {frame.shape}. It needs a height, a width, and 1, 3 or 4 channels "
            f"{channels or 'first or last'}. Pass each episode as an argument of its own."
        )
    if len(layouts) > 1:
        raise MetricError(
            f"A frame of shape {frame.shape} could have its channels first or last. "
            "Pass channels='first' or channels='last'."
        )
    if layouts == ["first"]:
        frame = np.moveaxis(frame, 0, -1)
    return frame.repeat(3, axis=-1) if frame.shape[-1] == 1 else frame[..., :3]


def _to_uint8(frame: np.ndarray[Any, Any]) -> Pixels:
    if frame.dtype != np.uint8:
        low, high = frame.min(), frame.max()
        if frame.dtype.kind in "bf" and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
            frame = np.rint(frame.astype(np.float32).clip(0, 1) * 255)
        elif not (low >= 0 and high <= 255 and (frame == np.rint(frame)).all()):
            raise MetricError(
                f"A frame has values from {low:g} to {high:g}. Pass floats from 0 to 1, or whole "
                "numbers from 0 to 255, as they are before any normalisation."
            )
    return np.ascontiguousarray(frame, dtype=np.uint8)
