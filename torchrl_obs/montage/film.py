"""Join the videos of a trial's checkpoints into one labelled film."""

import os
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_obs.guard import log
from torchrl_obs.montage.encoding import QUICK, write_video
from torchrl_obs.montage.labels import LabelSource
from torchrl_obs.montage.options import MontageOptions
from torchrl_obs.montage.preparation import Material, prepare
from torchrl_obs.montage.progress import Progress, counted
from torchrl_obs.montage.sequence import film_pictures
from torchrl_obs.text import printable


class Scene(NamedTuple):
    """A checkpoint's part of a film.

    Attributes:
        label_source: ``sidecar``, ``results``, ``state`` or ``file time``.
        mean_return: Read only with ``show_reward``.
        start_frame: Where it begins to fade in.
        frames: Those of the episode, without the holds.
        generated: Its video was made for this film.
    """

    checkpoint: Path
    label: str
    iteration: int
    timesteps: int
    label_source: LabelSource
    mean_return: float | None
    start_frame: int
    frames: int
    generated: bool


class Film(NamedTuple):
    """A film that was written. ``problems`` lists the warnings."""

    path: Path
    width: int
    height: int
    fps: float
    frames: int
    scenes: list[Scene]
    problems: list[str]


def _log(problem: str) -> None:
    log.warning("torchrl_obs: %s", printable(problem))


def make_montage(
    trial_dir: str | os.PathLike[str],
    num_videos: int,
    *,
    progress: Progress = lambda stage: nullcontext(),
    on_warning: Callable[[str], None] = _log,
    **options: Any,
) -> Film:
    """Join the videos of some of a trial's checkpoints into one labelled film.

    Args:
        trial_dir: The folder that holds ``checkpoint_000000`` and so on.
        num_videos: How many checkpoints to show, from the first to the last.
        progress: Takes the name of a stage, and gives a context manager whose value, unless it is
            ``None``, is called with how much is done and of how much.
        on_warning: Takes each warning. By default they are logged.
        **options: Those of :class:`MontageOptions`.

    Raises:
        MontageError: An option or an input is bad, or the film cannot be written. An earlier film
            is left as it was. For a missing video, the error is also a ``FileNotFoundError``.
    """
    problems: list[str] = []

    def warn(problem: str) -> None:
        if problem not in problems:
            problems.append(problem)
            on_warning(problem)

    chosen = MontageOptions(num_videos=num_videos, **options)
    material = prepare(Path(os.path.expanduser(trial_dir)), chosen, progress, warn)
    _encode(material, progress)
    width, height = (side + side % 2 for side in material.clips[0].size)
    fps, frames = float(material.timing.fps), material.timing.frames
    return Film(material.output, width, height, fps, frames, _scenes(material), problems)


def _encode(material: Material, progress: Progress) -> None:
    size, timing = material.clips[0].size, material.timing
    overlays = (
        material.lettering.overlay(label, material.font_size, size) for label in material.labels
    )
    with (
        progress("Encoding") as report,
        write_video(material.output, timing.fps, QUICK) as video,
        closing(film_pictures(material.clips, overlays, timing)) as pictures,
    ):
        for picture in counted(pictures, timing.frames, report):
            video.write_picture(picture)


def _scenes(material: Material) -> list[Scene]:
    return [
        Scene(
            checkpoint=material.checkpoints[index],
            label=label.text,
            iteration=label.iteration,
            timesteps=label.steps,
            label_source=label.source,
            mean_return=material.curve.at(label.iteration) if material.curve else None,
            start_frame=material.timing.start(index),
            frames=material.timing.cuts[index].kept,
            generated=material.generated[index],
        )
        for index, label in enumerate(material.labels)
    ]
