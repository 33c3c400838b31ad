"""Files that only the user can read."""

from pathlib import Path

from torchrl_obs.recording.layout import replace_file


def write_private(path: Path, content: bytes) -> None:
    """Nobody else can read it at any moment, and a reader sees all of it or none."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(path, content, mode=0o600)
