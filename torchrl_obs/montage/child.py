"""Run a program that renders, so that its output, crash or hang stays its own."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from tempfile import TemporaryFile

from torchrl_obs.montage.errors import MontageError

_TAIL_BYTES = 2000


class ChildError(MontageError):
    """The program did not end well.

    Attributes:
        status: Its exit status, or ``None`` if it did not start or did not end.
        last_lines: The end of its output.
    """

    def __init__(self, what: str, status: int | None = None, last_lines: Sequence[str] = ()):
        super().__init__(f"{what}: {' | '.join(last_lines)}" if last_lines else f"{what}.")
        self.status = status
        self.last_lines = last_lines


def run_child(
    name: str,
    arguments: Sequence[str],
    variables: Mapping[str, str] | None = None,
    timeout_s: float | None = None,
) -> None:
    """Raise :class:`ChildError`, which calls the program ``name``, unless it exits with 0."""
    # A file, since a pipe would keep us waiting for whatever the program leaves running.
    with TemporaryFile() as output:
        try:
            status = subprocess.run(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Unbuffered, so that the last line is the latest.
                env={**os.environ, "PYTHONUNBUFFERED": "1", **(variables or {})},
                timeout=timeout_s,
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            raise ChildError(f"{name} did not finish in {timeout_s:g} s") from None
        except OSError as error:
            raise ChildError(f"{name} could not start: {error.strerror}") from None
        if status:
            output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = output.read().decode(errors="replace").splitlines()
            last_lines = [line.strip() for line in lines if line.strip()][-3:]
            raise ChildError(f"{name} {_ending(status)}", status, last_lines)


def _ending(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
