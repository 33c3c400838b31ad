"""What can be wrong with a dump, and how it is told."""

import os
from pathlib import Path
from typing import NamedTuple

from torchrl_obs.recording.layout import RecordingError


class ProfileError(RecordingError):
    """Profiler dumps cannot be read. The message says why."""


class Problem(NamedTuple):
    """What is wrong with one file, whose ``path`` starts at the folder that was read."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def problem(root: Path, path: Path, cause: Exception | str) -> Problem:
    """Name ``path`` as briefly as one who gave ``root`` can find it."""
    name = path.name if path == root else os.path.relpath(path, root)
    return Problem(name or str(path), cause if isinstance(cause, str) else describe(cause))


def in_part(root: Path, path: Path, cause: str) -> Problem:
    """For a file of which the rest was read."""
    return problem(root, path, f"Only in part. {cause}")


def describe(error: Exception) -> str:
    """
    >>> describe(PermissionError(13, "Permission denied")), describe(KeyError("ts"))
    ('Permission denied.', "KeyError: 'ts'.")
    """
    if isinstance(error, OSError) and error.strerror:
        text = error.strerror
    elif isinstance(error, RecordingError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return f"{text.rstrip('.')}."
