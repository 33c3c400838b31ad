"""The program that plays an RLlib checkpoint and films it. :mod:`playing` starts it."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray.rllib.utils import force_list

from torchrl_obs.guard import MetricError
from torchrl_obs.montage.encoding import VideoWriter, write_video
from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.frames import rgb_frames
from torchrl_obs.montage.names import video_name
from torchrl_obs.montage.rllib.playing import EXPLAINED
from torchrl_obs.montage.rllib.restoring import only_environment, playing_config, restored_runner
from torchrl_obs.text import shorten

_MAX_CAUSE_LENGTH = 600


class _LongEnough(Exception):
    """Ends an episode that would go on."""


def play(
    checkpoint: str, folder: str, *, episodes: int, explore: bool, fps: float, max_steps: int
) -> None:
    config = playing_config(Path(checkpoint))
    # Every checkpoint meets the same starts, so that what differs in the film is the policy.
    first_seed = config.seed or 0
    for episode in range(episodes):
        config.seed = first_seed + episode
        with (
            restored_runner(Path(checkpoint), config) as runner,
            write_video(Path(folder, video_name(episode)), fps) as writer,
        ):
            _film(runner, writer, explore, max_steps)


def _film(runner: Any, writer: VideoWriter, explore: bool, max_steps: int) -> None:
    def add_frame(**_: Any) -> None:
        frame = only_environment(runner).render()
        if frame is None:
            raise MontageError(
                "The environment's render() gave no picture. It needs 'rgb_array' in "
                "metadata['render_modes'], or a render() that returns an array."
            )
        writer.write(*rgb_frames([frame], channels=None))
        if writer.frames > max_steps:
            raise _LongEnough

    config = runner.config
    config.callbacks(
        on_episode_start=[*force_list(config.callbacks_on_episode_start), add_frame],
        on_episode_step=[*force_list(config.callbacks_on_episode_step), add_frame],
    )
    with suppress(_LongEnough):
        runner.sample(num_episodes=1, explore=explore)


def _explain(error: BaseException) -> str:
    # RLlib wraps the error of a step in one without words.
    while error.__cause__ and not str(error):
        error = error.__cause__
    cause = shorten(" ".join(str(error).split()), _MAX_CAUSE_LENGTH)
    if isinstance(error, MontageError | MetricError):
        return cause
    cure = ""
    if isinstance(error, ModuleNotFoundError):
        cure = " Install what the training script used, or add its folder to PYTHONPATH."
    return f"Playing the checkpoint raised {type(error).__name__}: {cause.rstrip('.')}.{cure}"


def main() -> None:
    status = 0
    try:
        play(**json.loads(sys.argv[1]))
    except Exception as error:  # noqa: BLE001
        print(f"\n{_explain(error)}", file=sys.stderr, flush=True)
        status = EXPLAINED
    # A simulator's threads or farewells would come after the last line, or never end.
    os._exit(status)


if __name__ == "__main__":
    main()
