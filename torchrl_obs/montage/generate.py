"""Make the video that a checkpoint lacks, by RLlib or by the user's own command."""

import re
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from torchrl_obs.montage.child import run_child
from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.names import video_name
from torchrl_obs.montage.rllib.playing import play_checkpoint

_PLACEHOLDER = re.compile(r"\{(checkpoint|video|episodes|explore)\}")


def generate_video(
    checkpoint: Path, video: Path, *, episodes: int, explore: bool, command: str | None
) -> None:
    """Play ``episodes`` episodes of a checkpoint, and keep the first as ``video``.

    The others stay as ``inference_001.mp4``, ... This runs the checkpoint's code.

    Args:
        command: A program that makes the video. Without it the checkpoint must be RLlib's.
    """
    try:
        checkpoint = checkpoint.absolute()
        with TemporaryDirectory(prefix=".videos-", dir=checkpoint) as folder:
            if command is None:
                made = _play(checkpoint, Path(folder), episodes, explore)
            else:
                made = _run(command, checkpoint, video, Path(folder), episodes, explore)
            video.parent.mkdir(parents=True, exist_ok=True)
            made.replace(video)
    except (MontageError, OSError) as error:
        raise MontageError(f"Cannot generate {video}. {error}") from None


def _inference_name(episode: int) -> str:
    return f"inference_{episode:03d}.mp4"


def _play(checkpoint: Path, drafts: Path, episodes: int, explore: bool) -> Path:
    play_checkpoint(checkpoint, drafts, episodes=episodes, explore=explore)
    for episode in range(1, episodes):
        (drafts / video_name(episode)).replace(checkpoint / _inference_name(episode))
    return drafts / video_name()


def _run(
    command: str, checkpoint: Path, video: Path, drafts: Path, episodes: int, explore: bool
) -> Path:
    draft = drafts / video.name
    arguments = _arguments(command, checkpoint, draft, episodes, explore)
    # Where a command may write. What lay there before it ran is not its work.
    places = [draft, video, *(checkpoint / _inference_name(index) for index in range(episodes))]
    before = {path: _written_at(path) for path in places}
    name = f"The command {arguments[0]}"
    try:
        run_child(name, arguments)
        made = next((path for path in places[:3] if _written_at(path) != before[path]), None)
        if made is None:
            expected = "{video}" if "{video}" in command else checkpoint / _inference_name(0)
            raise MontageError(f"{name} did not write {expected}.")
        if not _plays(made):
            raise MontageError(f"{name} wrote a {made.name} that holds no video.")
    except BaseException:
        for path in places:
            if _written_at(path) != before[path]:
                path.unlink(missing_ok=True)
        raise
    return made


def _arguments(
    command: str, checkpoint: Path, video: Path, episodes: int, explore: bool
) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise MontageError(f"The command cannot be split into arguments: {error}.") from None
    if not words:
        raise MontageError("The command is empty.")
    used = set(_PLACEHOLDER.findall(command))
    if not used:
        exploring = ["--explore_during_inference"] if explore else []
        return [*words, str(checkpoint), "--num_episodes", str(episodes), "--video", *exploring]
    for placeholder, option, asked in (
        ("episodes", "--inference_episodes", episodes != 1),
        ("explore", "--explore_during_inference", explore),
    ):
        if asked and placeholder not in used:
            raise MontageError(f"The command has no {{{placeholder}}} to take {option}.")
    values = {
        "checkpoint": str(checkpoint),
        "video": str(video),
        "episodes": str(episodes),
        "explore": str(explore).lower(),
    }
    # After the split and in one pass, so that a path stays one argument whatever it holds.
    return [_PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in words]


def _written_at(path: Path) -> int | None:
    return path.stat().st_ctime_ns if path.is_file() else None


def _plays(path: Path) -> bool:
    try:
        with av.open(path) as container:
            return bool(container.streams.video) and sum(1 for _ in container.decode(video=0)) > 0
    except av.FFmpegError:
        return False
