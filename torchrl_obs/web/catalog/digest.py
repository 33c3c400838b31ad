"""The little that the list keeps of a run's records, and the process that reads them for it."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_obs.doctor.findings import Report, Severity
from torchrl_obs.run.location import Location
from torchrl_obs.web.catalog.sparkline import Sparkline

_RESTART_S = 1.0


class Worst(NamedTuple):
    """A run's worst finding, and how many others it has."""

    severity: Severity
    signature: str
    onset_step: int
    explanation: str
    others: int


def worst_of(report: Report) -> Worst | None:
    if not report.findings:
        return None
    first, others = report.findings[0], len(report.findings) - 1
    return Worst(first.severity, first.signature, first.onset_step, first.explanation, others)


class Digest(NamedTuple):
    """Its size does not depend on the run's length.

    Attributes:
        names: Of a log that holds several runs. Each of those has a digest of its own.
        summary: Of a log, what ``describe_status`` gives.
        pace: Seconds per step.
        signatures: Of all its findings.
        is_examined: At least one check had its data.
        error: Why the run could not be read or examined.
    """

    names: tuple[str, ...] = ()
    summary: dict[str, Any] | None = None
    reward: float | None = None
    sparkline: Sparkline | None = None
    pace: float | None = None
    worst: Worst | None = None
    signatures: tuple[str, ...] = ()
    is_examined: bool = False
    error: str | None = None


def describe_failure(error: Exception) -> str:
    """
    >>> describe_failure(PermissionError(13, "Permission denied", "runs/a"))
    'runs/a: Permission denied.'
    """
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    is_ours = type(error).__module__.startswith("torchrl_obs")
    return str(error) if is_ours or isinstance(error, OSError | ImportError) else repr(error)


class Reader:
    """Has a process read, which then holds neither the server's GIL nor its memory."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, location: Location) -> tuple[Digest, float]:
        """With the seconds of a core that it took."""
        kind = location.importer and location.importer.FORMAT
        try:
            process = self._process = self._process or _start()
            assert process.stdin
            assert process.stdout
            pickle.dump((self._root, location.path, kind, location.run), process.stdin)
            process.stdin.flush()
            answer: tuple[Digest, float] = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.close()
            cause = f"The process that read it has ended, perhaps out of memory ({error})."
            return Digest(error=cause), _RESTART_S
        return answer

    def interrupt(self) -> None:
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


def _start() -> subprocess.Popen[bytes]:
    # -P keeps it from importing what lies in the working folder, and a session of its own spares
    # it the server's Ctrl-C. It ends when its input does.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.reading"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,
    )
