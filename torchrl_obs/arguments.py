"""Checks of the values that users pass."""

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

from torchrl_obs.guard import Guard, MetricError

T = TypeVar("T")


class ImpliedStep(int):
    """A step that nobody gave. It is stored like any other, but replaces no older attempt."""


def real_number(name: str, value: Any) -> float:
    """A finite Python number, from a number or from a tensor or array that holds one."""
    if hasattr(value, "item") and math.prod(value.shape) == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not math.isfinite(value):
        raise MetricError(f"{name} must be finite, got {value!r}.")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def whole_number(name: str, value: Any, minimum: int) -> int:
    """Like :func:`real_number`, for a count."""
    if type(value) is not int:
        value = real_number(name, value)
    if value != int(value) or value < minimum:
        raise MetricError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
    if value >= 2**63:
        raise MetricError(f"{name} must fit in 64 bits.")
    return int(value)


def step_or_latest(step: Any, latest: T, guard: Guard) -> int | T:
    """The step that a call was given, or ``latest`` if it was given none or a bad one."""
    if type(step) in (int, ImpliedStep) and 0 <= step < 2**63:
        return step  # type: ignore[no-any-return]
    if step is not None:
        with guard("at the step given, so the latest one is used", "Pass an integer."):
            return whole_number("step", step, minimum=0)
    return latest


def one_of(name: str, value: T, choices: tuple[Any, ...]) -> T:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}.")
    return value


def optional(check: Callable[[str, Any], T], name: str, value: Any) -> T | None:
    return None if value is None else check(name, value)
