"""Remember what has been reported, so that a watch that is restarted does not repeat itself."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path


class Ledger:
    """A set of lines in a file that only grows. Without the file it lasts as long as the process.

    Args:
        warn: Told once if the file cannot be kept.
    """

    def __init__(self, path: Path, warn: Callable[[str], object]) -> None:
        self._path, self._warn, self._has_warned = path, warn, False
        self._lines: dict[str, None] = {}
        try:
            self._lines = dict.fromkeys(path.read_text(errors="replace").splitlines())
        except FileNotFoundError:
            pass
        except OSError as error:
            self._report(error)

    def __contains__(self, line: str) -> bool:
        return line in self._lines

    def after(self, prefix: str) -> list[str]:
        """The rest of each line that starts so, oldest first."""
        return [line.removeprefix(prefix) for line in self._lines if line.startswith(prefix)]

    def add(self, lines: list[str]) -> None:
        if not (lines := [line for line in lines if line not in self]):
            return
        self._lines |= dict.fromkeys(lines)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                # The newline comes first, to end a line that a crash has torn.
                file.write("".join(f"\n{line}" for line in lines))
        except OSError as error:
            self._report(error)

    def _report(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(
                f"Cannot keep {self._path}: {error.strerror}. A watch that is restarted will "
                "repeat its findings. Name another file with --state."
            )


def default_path(run: str) -> Path:
    """Not in the run's folder, which may be read-only, or watched by others too."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    name = hashlib.sha256(os.fsencode(os.path.realpath(os.path.expanduser(run)))).hexdigest()
    return Path(home, "torchrl_obs", "watch", name[:32])
