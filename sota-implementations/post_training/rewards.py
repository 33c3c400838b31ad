"""Loading and calling a reward function."""

import importlib.util
import inspect
import logging
import math
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from post_training.errors import InputError
from post_training.prompts import Prompt

REWARD_OPTIONS = ["task.reward", "task.eval_reward"]
_NOT_TRAINED_ON = (
    "Groups with a missing reward are not trained on; rollout/reward_missing counts such rewards."
)

RewardFunction = Callable[[str, dict[str, Any]], Any]

log = logging.getLogger(__name__)


def load_reward_function(spec: str, option: str) -> RewardFunction:
    """Import ``file.py:name`` or ``module:name``."""
    origin, _, name = spec.rpartition(":")
    if not origin or not name.isidentifier():
        raise InputError(f"{option} must be file.py:name or module:name, not {spec!r}")
    try:
        module = _import_file(Path(origin)) if origin.endswith(".py") else _import_module(origin)
    except Exception as error:
        raise InputError(f"cannot load {origin}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise InputError(f"{origin} has no function named {name}")
    function: RewardFunction = getattr(module, name)
    try:
        inspect.signature(function).bind("response", {})
    except TypeError as error:
        raise InputError(f"{spec} must be a function of (response, example)") from error
    return function


def _import_file(file: Path) -> ModuleType:
    sys.path.append(str(file.parent))  # So that it can import its neighbours.
    spec: Any = importlib.util.spec_from_file_location(f"reward_file_{file.stem}", file)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


class Reward:
    """Calls a reward function. ``None``, NaN and infinity all become NaN, a missing reward."""

    def __init__(self, function: RewardFunction, if_missing: str = _NOT_TRAINED_ON) -> None:
        self.function, self._if_missing = function, if_missing
        self._warned = False

    def __call__(self, response: str, prompt: Prompt) -> tuple[float, dict[str, float]]:
        """The reward, and the named components that it is the sum of, if any."""
        try:
            result = self.function(response, dict(prompt.example))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise InputError(
                f"{prompt.source}: the reward function raised {error!r} "
                f"({frame.filename}, line {frame.lineno}) on the response {response!r}"
            ) from error
        if isinstance(result, Mapping) and result:
            components = {str(name): _to_float(value, prompt) for name, value in result.items()}
            total = sum(components.values())
        else:
            components, total = {}, _to_float(result, prompt)
        if math.isnan(total) and not self._warned:
            self._warned = True
            log.warning(
                "%s: the reward function returned %r. %s", prompt.source, result, self._if_missing
            )
        return total, components


def _to_float(value: Any, prompt: Prompt) -> float:
    try:
        return float(value) if value is not None and math.isfinite(value) else math.nan
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{prompt.source}: the reward function returned {value!r}, "
            "not a number or a dict of numbers"
        ) from error
