"""Turn what users pass into plain numbers and text."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.recording.metric_frames import WALL_TIME, RowLayout
from torchrl_obs.text import printable

MAX_METRIC_NAMES = 10_000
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
    return json.dumps(value, ensure_ascii=False, default=_to_builtin)


def as_text(value: Any) -> str | None:
    if value is None:
        return None
    return str(value) if isinstance(value, str) else as_json(value)


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


class MetricNames:
    """The names that a writer has used, and the layout of each combination of them."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._known: set[str] = set()
        self.layouts: dict[tuple[str, ...], RowLayout] = {}

    def accept(self, metrics: Mapping[Any, Any]) -> tuple[RowLayout, dict[str, float]]:
        """The values that can be recorded, and their layout. Others cost only themselves."""
        accepted = {}
        for name, value in _flattened(metrics, ""):
            with self._guard(name, "Pass a number. Text goes to log_event."):
                value = number(value)
                if name in self._known or self._admit(name):
                    accepted[name] = value
        names = tuple(accepted)
        layout = self.layouts.get(names) or RowLayout(names)
        if len(self.layouts) >= _MAX_CACHED_LAYOUTS:
            self.layouts.clear()
        self.layouts[names] = layout
        return layout, accepted

    def _admit(self, name: str) -> bool:
        with self._guard(f"{name} and any further new names", site="metric names"):
            if len(self._known) >= MAX_METRIC_NAMES:
                raise MetricError(
                    f"A run has at most {MAX_METRIC_NAMES:,} metric names. Keep steps and ids out "
                    "of names."
                )
            self._known.add(name)
        return name in self._known


def _flattened(metrics: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in metrics.items():
        name = prefix + printable(str(key))
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}/")
        elif value is not None:
            yield f"{name}_value" if name in _RESERVED else name, value
