"""Find a trial's checkpoints, and choose those of the film."""

import math
import re
from collections.abc import Callable
from pathlib import Path

from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.options import Schedule
from torchrl_obs.montage.timing import spaced

_CHECKPOINT = re.compile(r"checkpoint_([0-9]+)")


def find_checkpoints(trial: Path, warn: Callable[[str], None]) -> list[Path]:
    """In numeric order."""
    if not trial.is_dir():
        raise MontageError(f"{trial} {'is no folder' if trial.exists() else 'does not exist'}.")
    numbered = []
    for path in sorted(trial.iterdir()):
        if path.name.startswith("checkpoint_") and path.is_dir():
            if match := _CHECKPOINT.fullmatch(path.name):
                numbered.append((int(match[1]), path))
            else:
                warn(f"Skipped {path.name}, which is not named checkpoint_<digits>.")
    if not numbered:
        below = min(trial.glob("*/checkpoint_[0-9]*/"), default=None)
        cure = f" Name one trial, such as {below.parent}." if below else ""
        raise MontageError(f"{trial} has no folders named checkpoint_<digits>.{cure}")
    return [path for _, path in sorted(numbered)]


def select(available: int, wanted: int, schedule: Schedule, base: float) -> list[int]:
    """Distinct rising positions, with both ends. A single one is the last.

    >>> select(20, 8, "linear", 2)
    [0, 3, 5, 8, 11, 14, 16, 19]
    >>> select(100, 5, "exponential", 2)
    [0, 19, 41, 67, 99]
    """
    last, count = available - 1, min(wanted, available)
    if count == 1:
        return [last]
    chosen = [-1]
    for index in range(count):
        if schedule == "linear":
            position = spaced(index, count, available)
        else:
            share = math.expm1(index / (count - 1) * math.log1p(base - 1)) / (base - 1)
            position = round(float(f"{share * last:.14g}"))  # Or a half could miss by a bit.
        chosen.append(min(max(position, chosen[-1] + 1), last - (count - 1 - index)))
    return chosen[1:]
