"""Small trials, whose videos are written and read by PyAV alone."""

import json
import os
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation

ITERATION, STEPS = "training_iteration", "num_env_steps_sampled_lifetime"
START = 1_700_000_000
EXACT = Interpolation.POINT | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def write_clip(
    path, colours, size=(96, 64), fps=10, codec="libx264", pix_fmt=None, tags=None, **container
):
    """A frame for each colour, grey level or array."""
    width, height = size
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", **container) as file:
        options = {"qp": "0", "preset": "ultrafast"} if codec == "libx264" else {}
        stream = file.add_stream(codec, Fraction(fps), options=options)
        stream.width, stream.height = size
        stream.pix_fmt = pix_fmt or ("yuv444p" if width % 2 or height % 2 else "yuv420p")
        for colour in colours:
            frame = av.VideoFrame.from_ndarray(np.full((height, width, 3), colour, np.uint8))
            frame = frame.reformat(format=stream.pix_fmt, **tags or {})
            if tags and not stream.is_open:
                stream.colorspace, stream.color_range = frame.colorspace, frame.color_range
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


def make_trial(trial, clips, **video):
    """Checkpoint i is of iteration 10 * (i + 1). ``None`` is one without a video."""
    for index, colours in enumerate(clips):
        folder = checkpoint(trial, index)
        folder.mkdir(parents=True)
        labels = {ITERATION: 10 * (index + 1), STEPS: 40_000 * (index + 1)}
        (folder / "video_labels.json").write_text(json.dumps(labels))
        if colours is not None:
            write_clip(folder / "video_000.mp4", colours, **video)
    return trial


def checkpoint(trial, index):
    return trial / f"checkpoint_{index:06d}"


def result(iteration, **more):
    """An iteration takes a minute and 4,000 steps."""
    return {ITERATION: iteration, STEPS: 4000 * iteration, "timestamp": time_of(iteration), **more}


def time_of(iteration):
    return START + 60 * iteration


def write_results(trial, rows, end=""):
    (trial / "result.json").write_text("".join(f"{json.dumps(row)}\n" for row in rows) + end)


def set_time(path, time):
    os.utime(path, (time, time))


def read_film(path):
    """Frames x height x width x RGB, as the file's tags say."""
    with av.open(str(path)) as file:
        frames = file.decode(video=0)
        return np.array([f.to_ndarray(format="rgb24", interpolation=EXACT) for f in frames], int)


def greys(frames):
    """Of the top right corner, which the default label leaves alone."""
    return frames[:, :8, -8:].mean(axis=(1, 2, 3))
