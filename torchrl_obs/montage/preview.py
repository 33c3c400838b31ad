"""A small animation of a video, for TensorBoard's Images tab."""

import io
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from torchrl_obs.extras import require_extra

MAX_FRAMES = 300
MAX_SIDE = 480
TAG = "video/episode"
# A run of its own: a TensorBoard that sees a newer event file beside the one with the curves may
# stop following that one.
FOLDER = "previews"

# Browsers play a GIF with shorter delays at ten frames a second.
_SHORTEST_DELAY_S = 0.02


def log_preview(video: Path, log_dir: Path, step: int) -> None:
    """Add an event file with the whole video, thinned and shrunk, at its true speed."""
    require_extra("tensorboard", "tensorboard")
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    gif, width, height = _to_gif(video)
    image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=gif)
    summary = Summary(value=[Summary.Value(tag=TAG, image=image)])
    writer = EventFileWriter(str(log_dir / FOLDER))
    try:
        writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
    finally:
        writer.close()


def _to_gif(video: Path) -> tuple[bytes, int, int]:
    with av.open(video) as container:
        stream = container.streams.video[0]
        scale = min(1, MAX_SIDE / max(stream.width, stream.height))
        width, height = (max(1, round(side * scale)) for side in (stream.width, stream.height))
        seconds = stream.frames / float(stream.average_rate or 1)
        count = max(1, min(stream.frames, MAX_FRAMES, int(seconds / _SHORTEST_DELAY_S)))
        kept = set(np.rint(np.linspace(0, stream.frames - 1, count)).astype(int).tolist())
        # A GIF counts in hundredths of a second. Rounding the times, not the delays, adds no drift.
        ticks = np.rint(np.linspace(0, seconds * 100, count + 1))
        pictures: Iterator[Image.Image] = (
            frame.to_image(width=width, height=height, interpolation="AREA").quantize(
                method=Image.Quantize.FASTOCTREE
            )
            for index, frame in enumerate(container.decode(stream))
            if index in kept
        )
        gif = io.BytesIO()
        delays = (np.diff(ticks) * 10).tolist()
        next(pictures).save(
            gif, "GIF", save_all=True, append_images=pictures, duration=delays, loop=0
        )
    return gif.getvalue(), width, height
