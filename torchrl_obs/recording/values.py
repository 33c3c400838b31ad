"""Turn what users pass into plain numbers and text."""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from torchrl_obs.config import MAX_DEPTH
from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.recording.metric_frames import WALL_TIME, RowLayout
from torchrl_obs.text import printable

MAX_METRIC_NAMES = 10_000
# One list of per-token values would use up all the names.
MAX_LIST_LENGTH = 1_000
_MAX_CACHED_LAYOUTS = 1024
_RESERVED = ("step", WALL_TIME)


def number(value: Any) -> float:
    """From a Python or NumPy number, or an array or tensor that holds one."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, str | bytes):
        raise TypeError(f"expected a number, got the text {value[:40]!r}")
    return float(value)


def as_json(value: Any) -> str:
    """Arrays and tensors become numbers and lists, and unknown objects their ``str``."""
    try:
        return json.dumps(value, ensure_ascii=False, default=_to_builtin)
    except (TypeError, ValueError):  # Keys that JSON has no form for, or a value that holds itself.
        return json.dumps(str(value), ensure_ascii=False)


def as_text(value: Any) -> str | None:
    if value is None:
        return None
    is_data = isinstance(value, Mapping | list | tuple) or hasattr(value, "tolist")
    return as_json(value) if is_data and not isinstance(value, str) else str(value)


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


class MetricNames:
    """The names that a writer has used.

    Attributes:
        layouts: For the combinations of names whose values can be packed as they come.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._known: set[str] = set()
        self.layouts: dict[tuple[str, ...], RowLayout] = {}

    def accept(self, metrics: Mapping[Any, Any]) -> tuple[RowLayout, dict[str, float]]:
        """The values that can be recorded, and their layout. Others cost only themselves."""
        accepted, packable = {}, True
        for name, value in self._entries(metrics):
            if name not in self._known and len(self._known) >= MAX_METRIC_NAMES:
                self._refuse(name)
                continue
            try:
                accepted[name] = number(value)
            except Exception:
                cure = f"Pass a number, or a list of up to {MAX_LIST_LENGTH:,}."
                with self._guard(name, f"{cure} Text goes to log_event."):
                    raise
            else:
                self._known.add(name)
                packable &= not getattr(value, "requires_grad", False)  # float() warns of these.
        layout = _layout(tuple(accepted))
        if len(self.layouts) >= _MAX_CACHED_LAYOUTS:
            self.layouts.clear()
        if packable:
            self.layouts[tuple(accepted)] = layout
        return layout, accepted

    def _entries(self, metrics: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in metrics.items():
            try:
                yield from list(_flattened({key: value}, "", depth=1))
            except Exception:
                with self._guard("some nested metrics", "Use strings as their keys."):
                    raise

    def _refuse(self, name: str) -> None:
        with self._guard(f"{name} and any further new names", site="metric names"):
            raise MetricError(
                f"A run has at most {MAX_METRIC_NAMES:,} metric names. Keep steps and ids out of "
                "names."
            )


_layout = functools.lru_cache(_MAX_CACHED_LAYOUTS)(RowLayout)


def _flattened(metrics: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        raise MetricError(f"They are nested more than {MAX_DEPTH} levels deep, or hold themselves.")
    for key, value in metrics.items():
        name = prefix + printable(str(key))
        if isinstance(value, list | tuple) and len(value) <= MAX_LIST_LENGTH:
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}/", depth + 1)
        elif value is not None:
            yield f"{name}_value" if name in _RESERVED else name, value
