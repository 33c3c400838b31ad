"""From the values of a log to numbers, steps and metrics."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from torchrl_obs.config import MAX_DEPTH
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.text import shorten

Row = dict[str, Any]

_TRUTHS = {"true": 1.0, "false": 0.0}
# What str() makes of a scalar of torch or NumPy.
_WRAPPED = re.compile(r"(?:tensor|np\.float\d\d|np\.int\d\d)\(([-+.\w]+)(?:, [^()]{0,200})?\)")
_BLANKS = {"", "-", "na", "n/a", "#n/a", "<na>", "null", "none"}
# From the year 2001 to 2286. A smaller number under the name of a time is a duration.
_UNIX_TIMES = (1e9, 1e10)


def as_number(value: Any) -> float | None:
    """A number, also from text that spells one. ``None`` for anything else.

    >>> [as_number(value) for value in (1, "2e-1", "NaN", True, "1_000", "high", [1])]
    [1.0, 0.2, nan, 1.0, None, None, None]
    """
    if type(value) is float:
        return value
    if isinstance(value, str):
        if value.endswith(")") and (wrapped := _WRAPPED.fullmatch(value)):
            value = wrapped[1]
        if "_" in value:  # float() would take the id 2024_01 for a number.
            return None
    try:
        return float(value) if isinstance(value, (str, int, float, Decimal)) else None
    except ValueError:
        return _TRUTHS.get(str(value).strip().lower())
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


def as_time(value: Any) -> float | None:
    """Unix seconds, from those, from a finer unit, or from a date in ISO 8601.

    >>> [as_time(value) for value in (1700000000000, "2023-11-14T22:13:20Z", 12.5)]
    [1700000000.0, 1700000000.0, None]
    """
    if (number := as_number(value)) is not None:
        seconds = (number / unit for unit in (1, 1e3, 1e6, 1e9))
        return next((s for s in seconds if _UNIX_TIMES[0] <= s < _UNIX_TIMES[1]), None)
    with suppress(ValueError, OverflowError, OSError):
        moment = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        return moment.timestamp() if isinstance(moment, datetime) else None
    return None


def is_blank(value: Any) -> bool:
    """Whether a cell says that it has no value."""
    return value is None or (isinstance(value, str) and value.strip().lower() in _BLANKS)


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
