"""Time ``montage`` beside the plain method: all frames in memory, a label drawn on each, imageio.

Run it alone on the machine: ``python benchmarks/montage.py [--seed 1]``.
It needs the ``benchmark`` extra, and 4 GB of memory for the plain method.

Each film is of eight 640x480 clips at 30 fps. Its PSNR is in RGB, against the frames that the plain
method has before it encodes them.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageDraw, ImageFont

CLIPS, FRAMES, WIDTH, HEIGHT, FPS = 8, 120, 640, 480, 30
HOLD, OVERLAP, FONT_SIZE, MARGIN, OUTLINE = 30, 15, 24, 14, 2
REPEATS = 3
FILMS = ("training_history.mp4", "plain.mp4")

Scene = Callable[[np.random.Generator, int], Iterator[np.ndarray]]


def labelled(frame: np.ndarray, text: str, font: ImageFont.FreeTypeFont) -> np.ndarray:
    pen = ImageDraw.Draw(image := Image.fromarray(frame))
    left, _, _, bottom = pen.textbbox((0, 0), text, font, stroke_width=OUTLINE)
    corner = MARGIN - left, HEIGHT - MARGIN - bottom
    pen.text(corner, text, "white", font, stroke_width=OUTLINE, stroke_fill="black")
    return np.asarray(image)


def plain_frames(trial: Path) -> np.ndarray:
    font, clips = ImageFont.load_default(FONT_SIZE), []
    for checkpoint in sorted(trial.glob("checkpoint_*")):
        iteration, steps = json.loads((checkpoint / "video_labels.json").read_text()).values()
        text = f"iter={iteration}, timestep={steps:.2e}"
        with imageio.get_reader(checkpoint / "video_000.mp4") as reader:
            frames = list(reader.iter_data())
        held = [frames[0]] * HOLD + frames + [frames[-1]] * HOLD
        clips.append(np.stack([labelled(frame, text, font) for frame in held]))
    film = clips[0]
    weights = (np.arange(1, OVERLAP + 1, dtype=np.float32) / (OVERLAP + 1)).reshape(-1, 1, 1, 1)
    for clip in clips[1:]:
        mixed = (1 - weights) * film[-OVERLAP:] + weights * clip[:OVERLAP]
        film = np.concatenate([film[:-OVERLAP], mixed.round().astype(np.uint8), clip[OVERLAP:]])
    return film


def plain_montage(trial: Path) -> None:
    imageio.mimwrite(trial / FILMS[1], plain_frames(trial), fps=FPS)


def flat_scene(rng: np.random.Generator, frames: int) -> Iterator[np.ndarray]:
    """Shapes that swing before a plain ground, as in classic control."""
    colours, phases = rng.integers(0, 220, (6, 3)).tolist(), rng.uniform(0, 7, 6)
    for frame in range(frames):
        pen = ImageDraw.Draw(image := Image.new("RGB", (WIDTH, HEIGHT), "white"))
        pen.line([(0, 360), (WIDTH, 360)], "black")
        for colour, phase in zip(colours, phases, strict=True):
            x, angle = 320 + 250 * math.sin(phase + frame / 50), math.sin(phase * frame / 40)
            pen.rectangle([x - 25, 345, x + 25, 375], tuple(colour))
            tip = x + 150 * math.sin(angle), 350 - 150 * math.cos(angle)
            pen.line([(x, 350), tip], tuple(colour[::-1]), 10)
        yield np.asarray(image)


def textured_scene(rng: np.random.Generator, frames: int) -> Iterator[np.ndarray]:
    """The same before rough ground that a camera pans over, as in a 3D simulator."""
    octaves = (rng.integers(0, 256, (n, 2 * n, 3), np.uint8) for n in (4, 24, 160))
    layers = [Image.fromarray(o).resize((2 * WIDTH, HEIGHT), Image.BICUBIC) for o in octaves]
    ground = np.average(layers, axis=0, weights=(5, 3, 1)).astype(np.uint8)
    for frame, shapes in enumerate(flat_scene(rng, frames)):
        left = round(WIDTH * (1 + math.sin(frame / 90)) / 2)
        yield np.where(shapes == 255, ground[:, left : left + WIDTH], shapes)


def make_trial(trial: Path, scene: Scene, seed: int) -> None:
    for clip in range(CLIPS):
        (checkpoint := trial / f"checkpoint_{clip:06d}").mkdir(parents=True)
        labels = {"training_iteration": 10 * clip, "num_env_steps_sampled_lifetime": 40_000 * clip}
        (checkpoint / "video_labels.json").write_text(json.dumps(labels))
        with imageio.get_writer(checkpoint / "video_000.mp4", fps=FPS) as writer:
            for frame in scene(np.random.default_rng([seed, clip]), FRAMES):
                writer.append_data(frame)


def lengthen(trial: Path, times: int) -> None:
    from imageio_ffmpeg import get_ffmpeg_exe

    for video in trial.glob("checkpoint_*/video_000.mp4"):
        once = video.rename(video.with_name("once.mp4"))
        loop = ["-v", "error", "-stream_loop", str(times - 1), "-i", once, "-c", "copy", video]
        subprocess.run([get_ffmpeg_exe(), *loop], check=True)


def psnr_of_films(trial: Path) -> list[float]:
    ideal, found = plain_frames(trial), []
    for name in FILMS:
        with imageio.get_reader(trial / name) as reader:
            pairs = zip(ideal, reader.iter_data(), strict=True)
            errors = [np.square(np.subtract(*pair, dtype=np.float32)).mean() for pair in pairs]
        found.append(10 * math.log10(255**2 / np.mean(errors)))
    return found


def compare(name: str, trial: Path, longer: int) -> None:
    # Not at the top, so that the plain method's process does without them.
    from doctor import measure
    from recording import COMMANDS, in_new_process

    command = [COMMANDS / "torchrl-obs", "montage", trial, "--num_videos", str(CLIPS), "--json"]
    ours, plain = (
        measure(command, "scenes", REPEATS),
        measure([sys.executable, __file__, trial], "", 1),
    )
    # Elsewhere, since a process's peak memory is inherited by those that it starts.
    qualities = in_new_process(psnr_of_films, trial)
    cells = (
        f"{cost} | {psnr:.1f} dB, {(trial / film).stat().st_size / 1e6:.1f} MB"
        for cost, psnr, film in zip((ours, plain), qualities, FILMS, strict=True)
    )
    ratios = (f"{theirs / own:.1f}x" for own, theirs in zip(ours, plain, strict=True))
    print(f"| {name}, {FRAMES} frames | {' | '.join([*cells, *ratios])} |", flush=True)
    if longer > 1:
        lengthen(trial, longer)
        print(
            f"| {name}, {longer * FRAMES:,} frames | {measure(command, 'scenes', 1)} | | | | | | |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", nargs="?", type=Path, help="only run the plain method on it")
    parser.add_argument("--seed", type=int, default=0, help="of the clips")
    arguments = parser.parse_args()
    if arguments.trial:
        return plain_montage(arguments.trial)
    from recording import table

    table(
        "Eight clips",
        "Ours",
        "Its film",
        "Plain",
        "Its film",
        *(f"{of} ratio" for of in ("Time", "CPU", "Memory")),
    )
    for name, scene, longer in [("Flat", flat_scene, 10), ("Textured", textured_scene, 1)]:
        with tempfile.TemporaryDirectory() as folder:
            make_trial(Path(folder), scene, arguments.seed)
            compare(name, Path(folder), longer)
    return None


if __name__ == "__main__":
    main()
