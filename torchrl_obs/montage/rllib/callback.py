"""The RLlib callback that films each checkpoint."""

from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torchrl_obs.extras import require_extra

require_extra("rllib", "ray", "gymnasium", "torch")

import pyarrow.fs  # noqa: E402
from ray.rllib.callbacks.callbacks import RLlibCallback  # noqa: E402

from torchrl_obs.arguments import whole_number  # noqa: E402
from torchrl_obs.guard import Guard, MetricError  # noqa: E402
from torchrl_obs.montage import checkpoint_video, preview  # noqa: E402
from torchrl_obs.montage.errors import MontageError  # noqa: E402
from torchrl_obs.montage.rllib import playing, restoring  # noqa: E402


@dataclass(frozen=True)
class _Options:
    episodes: int = 1
    fps: float = checkpoint_video.DEFAULT_FPS
    explore: bool = False
    max_steps: int = playing.MAX_STEPS
    timeout_s: float = 600


class VideoOnCheckpoint(RLlibCallback):
    """Writes videos and their labels into each checkpoint, and logs a TensorBoard preview.

    Pass the class to ``config.callbacks``, or what :meth:`with_options` returns. A child process
    plays the checkpoint as it was saved. If that fails, the checkpoint is kept, with a warning.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = _Options(**options)

    @classmethod
    def with_options(
        cls,
        *,
        episodes: int = _Options.episodes,
        fps: float = _Options.fps,
        explore: bool = _Options.explore,
        max_steps: int = _Options.max_steps,
        timeout_s: float = _Options.timeout_s,
    ) -> "partial[VideoOnCheckpoint]":
        """The callback with other settings.

        Args:
            episodes: How many videos a checkpoint gets.
            fps: Frames a second. Each step is a frame.
            explore: Sample actions as in training.
            max_steps: Where an episode that has not ended is cut.
            timeout_s: How long training waits for the videos of one checkpoint.
        """
        return partial(
            cls,
            episodes=whole_number("episodes", episodes, minimum=1),
            fps=checkpoint_video.positive_number("fps", fps),
            explore=bool(explore),
            max_steps=whole_number("max_steps", max_steps, minimum=1),
            timeout_s=checkpoint_video.positive_number("timeout_s", timeout_s),
        )

    def on_algorithm_init(self, *, algorithm: Any, **_: Any) -> None:
        if not algorithm.config.enable_env_runner_and_connector_v2:
            Guard().tell(
                f"Checkpoints will have no videos: {playing.OLD_API_STACK}. "
                "Pass frames of your own to write_checkpoint_video."
            )
            return
        # RLlib has no hook for a save, and Tune's comes on the driver, after the upload. Every
        # save goes through this method, while the checkpoint is still a local folder.
        save = algorithm.save_to_path

        @wraps(save)
        def save_and_film(*args: Any, **kwargs: Any) -> Any:
            path = save(*args, **kwargs)
            self._film(algorithm, Path(path))
            return path

        algorithm.save_to_path = save_and_film

    def _film(self, algorithm: Any, checkpoint: Path) -> None:
        guard = Guard()
        videos: list[Path] = []
        with guard(f"the video of iteration {algorithm.iteration}"):
            if not (checkpoint / playing.CONFIG_FILE).is_file():
                raise MetricError(f"{checkpoint} is not on this machine. Save to a local folder.")
            steps = restoring.sampled_steps(algorithm.metrics)
            labels = checkpoint_video.known_labels(algorithm.iteration, steps, guard)
            with checkpoint_video.replacing_videos(checkpoint, labels, videos) as drafts:
                restoring.save_environment(algorithm.evaluation_config.env, checkpoint)
                try:
                    playing.play_checkpoint(checkpoint, drafts, **vars(self._options))
                except MontageError as error:
                    raise MetricError(str(error)) from None
        if videos:
            with guard(f"the preview of iteration {algorithm.iteration}"):
                _log_preview(algorithm, videos[0], checkpoint_video.preview_step(labels))


def _log_preview(algorithm: Any, video: Path, step: int) -> None:
    storage = algorithm._storage
    if storage is None:
        preview.log_preview(video, Path(algorithm.logdir), step)
        return
    # Under Tune, logdir is a scratch folder, and the trial's curves may be in a bucket.
    with TemporaryDirectory() as folder:
        preview.log_preview(video, Path(folder), step)
        destination = f"{storage.trial_fs_path}/{preview.FOLDER}"
        storage.storage_filesystem.create_dir(destination)
        pyarrow.fs.copy_files(
            str(Path(folder, preview.FOLDER)),
            destination,
            destination_filesystem=storage.storage_filesystem,
        )
