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
    places = (draft, video, checkpoint / _inference_name(0))

    def videos() -> set[tuple[Path, int]]:
        paths = (*places, *checkpoint.glob("inference_*.mp4"))
        return {(path, path.stat().st_ctime_ns) for path in paths if path.is_file()}

    before = videos()  # What lay there before the command ran is not its work.
    name = f"The command {arguments[0]}"
    try:
        run_child(name, arguments)
        written = dict(videos() - before)
        if (made := next((path for path in places if path in written), None)) is None:
            expected = "{video}" if "{video}" in command else places[-1]
            raise MontageError(f"{name} did not write {expected}.")
        if not _plays(made):
            raise MontageError(f"{name} wrote a {made.name} that holds no video.")
    except BaseException:
        for path, _ in videos() - before:
            path.unlink()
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


def _plays(path: Path) -> bool:
    try:
        with av.open(path) as container:
            return bool(container.streams.video) and sum(1 for _ in container.decode(video=0)) > 0
    except av.FFmpegError:
        return False
