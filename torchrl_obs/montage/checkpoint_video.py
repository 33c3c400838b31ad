"""Write the videos of a checkpoint, and the numbers that label them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torchrl_obs.arguments import one_of, real_number, whole_number
from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.montage.encoding import write_video
from torchrl_obs.montage.frames import Channels, rgb_frames, split_batch
from torchrl_obs.montage.names import ENV_STEPS, ITERATION, SIDECAR, video_name
from torchrl_obs.montage.preview import log_preview
from torchrl_obs.run.export.destination import make_folder, open_destination

DEFAULT_FPS = 30

_VIDEO_NAME = re.compile(r"video_\d{3,}\.mp4")


def write_checkpoint_video(
    checkpoint: str | PathLike[str],
    *episodes: Any,
    iteration: int | None = None,
    env_steps: int | None = None,
    fps: float = DEFAULT_FPS,
    channels: Channels | None = None,
    tensorboard_dir: str | PathLike[str] | None = None,
    strict: bool = False,
) -> list[Path]:
    """Write ``video_000.mp4``, ``video_001.mp4``, ... and ``video_labels.json`` into a checkpoint.

    They replace the videos and labels that it had. A failure, also of the code that yields the
    frames, is a warning.

    Args:
        checkpoint: Its folder.
        *episodes: Each is an iterable of frames, an array or tensor with time first, or a TorchRL
            rollout with ``"pixels"``. A batch of them gives a video for each environment. A frame
            is grey, RGB or RGBA, with floats from 0 to 1 or whole numbers from 0 to 255.
        iteration: The training iteration.
        env_steps: The environment steps so far. Labels are written only with both numbers.
        fps: Frames a second.
        channels: Where a frame has its channels. Needed only if its shape leaves doubt.
        tensorboard_dir: Log a preview of the first episode below this folder, at ``env_steps``
            or else at ``iteration``.
        strict: Raise failures instead.

    Returns:
        The videos that were written.
    """
    guard = Guard(strict)
    videos: list[Path] = []
    labels = known_labels(iteration, env_steps, guard)
    with (
        guard(f"the video of {checkpoint}"),
        replacing_videos(Path(checkpoint).expanduser(), labels, videos) as drafts,
    ):
        _encode(episodes, drafts, positive_number("fps", fps), channels)
    if videos and tensorboard_dir is not None:
        with guard(f"the preview of {checkpoint}"):
            log_preview(videos[0], Path(tensorboard_dir).expanduser(), preview_step(labels))
    return videos


def known_labels(iteration: Any, env_steps: Any, guard: Guard) -> dict[str, int]:
    labels = {}
    for key, value in ((ITERATION, iteration), (ENV_STEPS, env_steps)):
        if value is not None:
            with guard(f"{key} in {SIDECAR}"):
                labels[key] = whole_number(key, value, minimum=0)
    return labels


def preview_step(labels: dict[str, int]) -> int:
    return labels.get(ENV_STEPS, labels.get(ITERATION, 0))


def positive_number(name: str, value: Any) -> float:
    if (number := real_number(name, value)) <= 0:
        raise MetricError(f"{name} must be above 0, got {value!r}.")
    return number


@contextmanager
def replacing_videos(
    checkpoint: Path, labels: dict[str, int], videos: list[Path]
) -> Iterator[Path]:
    """Give a folder to write videos in, then move them to the checkpoint and add to ``videos``.

    Finished videos are kept even if the block raises. At no time does a video lie beside the
    labels of another.
    """
    make_folder(checkpoint)
    with TemporaryDirectory(prefix=".videos-", dir=checkpoint) as folder:
        try:
            yield Path(folder)
        finally:
            drafts = _videos_in(Path(folder))
            if drafts:
                for stale in (checkpoint / SIDECAR, *_videos_in(checkpoint)):
                    stale.unlink(missing_ok=True)
                videos.extend(draft.replace(checkpoint / draft.name) for draft in drafts)
            # With no video at all, they still label one that is generated later.
            if labels.keys() == {ITERATION, ENV_STEPS} and (drafts or not _videos_in(checkpoint)):
                with open_destination(checkpoint / SIDECAR, force=True) as file:
                    file.write(json.dumps(labels).encode() + b"\n")


def _videos_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _VIDEO_NAME.fullmatch(path.name))


def _encode(batches: tuple[Any, ...], folder: Path, fps: float, channels: Channels | None) -> None:
    one_of("channels", channels, (None, "first", "last"))
    episodes = [episode for batch in batches for episode in split_batch(batch)]
    if not episodes:
        raise MetricError("No episode was given. Pass its frames after the checkpoint.")
    for index, episode in enumerate(episodes):
        with write_video(folder / video_name(index), fps) as writer:
            for frame in rgb_frames(episode, channels):
                writer.write(frame)
            if not writer.frames:
                raise MetricError(f"Episode {index} has no frames.")
