"""Gather and check all that a film needs, so that nothing is left to fail but the disk."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from pathlib import Path
from threading import Event
from typing import NamedTuple

from torchrl_obs.montage.clips import Clip, check_alike, check_clip
from torchrl_obs.montage.encoding import THREADS, check_destination
from torchrl_obs.montage.errors import MissingVideoError, MontageError
from torchrl_obs.montage.labels import Label, Labeller
from torchrl_obs.montage.lettering import Lettering
from torchrl_obs.montage.names import FILM
from torchrl_obs.montage.options import MontageOptions
from torchrl_obs.montage.progress import Progress, counted
from torchrl_obs.montage.rewards import RewardCurve
from torchrl_obs.montage.selection import find_checkpoints, select
from torchrl_obs.montage.timing import Timing, plan
from torchrl_obs.run.export.destination import make_folder

_SUFFIXES = (".mp4", ".m4v", ".mov")


class Material(NamedTuple):
    """The lists have an item for each clip."""

    output: Path
    checkpoints: list[Path]
    labels: list[Label]
    clips: list[Clip]
    generated: list[bool]
    curve: RewardCurve | None
    lettering: Lettering
    font_size: int
    timing: Timing


def prepare(
    trial: Path, options: MontageOptions, progress: Progress, warn: Callable[[str], None]
) -> Material:
    """Generating takes long and runs code, so every check that can come before it does."""
    available = find_checkpoints(trial, warn)
    positions = select(len(available), options.num_videos, options.schedule, options.base)
    checkpoints = [available[position] for position in positions]
    output = _output(trial, available, options)
    videos = [checkpoint / options.video_name for checkpoint in checkpoints]
    is_missing = [not video.exists() for video in videos]
    missing = list(compress(checkpoints, is_missing))
    if missing and not options.generate_missing:
        raise MissingVideoError(
            f"{missing[0]} has no {options.video_name}"
            + (f", and neither have {len(missing) - 1} more" if missing[1:] else "")
            + ". Pass --generate_missing to play the checkpoint, which runs its code"
        )
    curve = RewardCurve(trial, warn) if options.show_reward else None
    lettering = Lettering(options, curve)
    labels = list(map(Labeller(trial, available, warn).label, checkpoints))
    for checkpoint, label in zip(checkpoints, labels, strict=True):
        if curve and curve.at(label.iteration) is None:
            warn(f"The results have no mean return for {checkpoint.name}.")

    def check(clips: Sequence[Clip]) -> tuple[int, Timing]:
        check_alike(clips, rates_too=options.fps is None)
        font_size = lettering.fit(labels, clips[0].size, warn)
        return font_size, plan([(clip.frames, clip.fps) for clip in clips], len(videos), options)

    clips = _check_clips([video for video in videos if video.exists()], progress, warn)
    if clips:
        check(clips)
    elif options.fps:
        plan([], len(videos), options)
    make_folder(output.parent)
    if missing:
        with progress("Generating videos") as report:
            for checkpoint in counted(missing, len(missing), report):
                _generate(checkpoint, options)
                clips.append(check_clip(checkpoint / options.video_name, warn))
                check(clips)
    clips.sort(key=lambda clip: videos.index(clip.path))
    return Material(output, checkpoints, labels, clips, is_missing, curve, lettering, *check(clips))


def _output(trial: Path, checkpoints: list[Path], options: MontageOptions) -> Path:
    output = trial / FILM if options.output is None else Path(os.path.expanduser(options.output))
    check_destination(output)
    if output.suffix.lower() not in _SUFFIXES:
        raise MontageError(f"The film is an MP4, so --output should end in .mp4, got {output}.")
    real = os.path.realpath(output)
    for checkpoint in checkpoints:
        if real == os.path.realpath(checkpoint / options.video_name):
            raise MontageError(f"--output {output} is the video of {checkpoint.name}.")
    return output


def _check_clips(videos: list[Path], progress: Progress, warn: Callable[[str], None]) -> list[Clip]:
    pool, stop = ThreadPoolExecutor(THREADS), Event()
    try:
        checked = pool.map(lambda video: check_clip(video, warn, stop), videos)
        with progress("Checking videos") as report:
            return list(counted(checked, len(videos), report))
    finally:
        stop.set()  # Or Ctrl-C would wait for the end of long videos.
        pool.shutdown(cancel_futures=True)


def _generate(checkpoint: Path, options: MontageOptions) -> None:
    from torchrl_obs.montage.generate import generate_video

    before = checkpoint.stat()
    try:
        generate_video(
            checkpoint,
            checkpoint / options.video_name,
            episodes=options.inference_episodes,
            explore=options.explore_during_inference,
            command=options.inference_command,
        )
    finally:
        with suppress(OSError):  # The next film may need the folder's time for its label.
            os.utime(checkpoint, ns=(before.st_atime_ns, before.st_mtime_ns))
