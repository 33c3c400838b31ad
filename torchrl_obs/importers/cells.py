"""From the values of a log to numbers, steps and metrics."""

import math
from collections.abc import Mapping
from typing import Any

from torchrl_obs.config import MAX_DEPTH
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.text import shorten


def as_number(value: Any) -> float | None:
    """A number, also from text that spells one. ``None`` for anything else.

    >>> [as_number(value) for value in (1, "2e-1", "NaN", True, "1_000", "high", [1])]
    [1.0, 0.2, nan, 1.0, None, None, None]
    """
    if isinstance(value, str) and "_" in value:  # float() would take the id 2024_01 for a number.
        return None
    try:
        return float(value) if isinstance(value, float | int | str) else None
    except ValueError:
        return None
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def as_step(value: Any) -> int:
    """A whole number of at least 0.

    Raises:
        RecordingError: It is not.
    """
    number = as_number(value)
    if number is None or number < 0 or not number.is_integer():
        shown = shorten(repr(value), 60)
        raise RecordingError(f"A step must be a whole number of at least 0, and {shown} is not.")
    return int(number)


def flattened(row: Mapping[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """The values inside nested mappings, with ``/`` in their names.

    >>> flattened({"loss": 1, "reward": {"mean": 2}})
    {'loss': 1, 'reward/mean': 2}
    """
    if depth > MAX_DEPTH:
        raise RecordingError(f"It is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    flat = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat.update(flattened(value, f"{prefix}{key}/", depth + 1))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def numbers_in(row: Mapping[str, Any]) -> dict[str, float]:
    """The metrics of a row: every value in it, at any depth, that is a number."""
    numbers = ((name, as_number(value)) for name, value in flattened(row).items())
    return {name: number for name, number in numbers if number is not None}
