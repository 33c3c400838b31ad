"""Put each metric of a W&B history on the x axis that the run defined for it."""

from array import array

import numpy as np

from torchrl_obs.importers.log import MAX_STEP, Log, Points
from torchrl_obs.importers.stretches import Stretches
from torchrl_obs.recording.values import MAX_METRIC_NAMES

# It goes back only when train() is called again. Other axes may be logged out of order.
_TRANSFORMERS_AXIS = "train/global_step"


class History:
    """Holds rows until :meth:`flush`, since an axis may be defined after its first use."""

    def __init__(self, log: Log, origin: str) -> None:
        self._log, self._origin = log, origin
        self._stretches = Stretches(log)
        self._axes: dict[str, str] = {}
        self._patterns: dict[str, str] = {}
        self._rows = array("d")  # W&B's step and the time, end to end.
        self._columns: dict[str, array[float]] = {}  # Row number and value, end to end.

    def define_axis(self, metric: str, axis: str) -> None:
        """``metric`` may end in ``*``."""
        if metric.endswith("*"):
            self._patterns[_plain(metric[:-1])] = axis
        else:
            self._axes[_plain(metric)] = axis

    def add(self, step: float, time: float, row: dict[str, float]) -> None:
        columns = self._columns
        trained = columns.get(_TRANSFORMERS_AXIS)
        starts_over = trained and row.get(_TRANSFORMERS_AXIS, trained[-1]) < trained[-1]
        # Each metric may have an axis of its own. Past that, the log refuses them now.
        if starts_over or len(columns) > 2 * MAX_METRIC_NAMES:
            self.flush()
        number = len(self._rows) // 2
        self._rows.fromlist([step, time])
        for name, value in row.items():
            if name not in columns:
                columns[name] = array("d")
            columns[name].fromlist([number, value])

    def flush(self) -> None:
        """Add the rows so far to the log."""
        own_steps, times = _pairs(self._rows)
        own_steps = np.where(_are_steps(own_steps), own_steps, -1)
        columns = {name: _pairs(packed) for name, packed in self._columns.items()}
        spellings = {_plain(name): name for name in columns}
        defined = {_plain(axis) for axis in [*self._axes.values(), *self._patterns.values()]}
        named = (spellings[axis] for axis in defined & spellings.keys())
        axes = {_plain(name): columns[name] for name in named if _are_steps(columns[name][1]).all()}
        curves = {}
        for name, (rows, values) in columns.items():
            if _plain(name) in axes:
                continue
            rows, axis = rows.astype(np.intp), self._axis_of(_plain(name))
            if axis and _plain(axis) in axes:
                axis_rows, axis_steps = axes[_plain(axis)]
                latest = axis_rows.searchsorted(rows, side="right") - 1
                steps = np.where(latest < 0, 0, axis_steps[latest])
            else:
                steps = own_steps[rows]
                if axis and axis != "_step":
                    self._log.report(
                        f"The x axis {axis} is missing or is not in whole numbers, so its metrics "
                        "are read against W&B's own step."
                    )
            curves[name] = Points(steps.astype(np.int64), values, times[rows])
        self._stretches.add(curves, self._origin)
        self._rows = array("d")
        self._columns.clear()

    def _axis_of(self, name: str) -> str | None:
        if name in self._axes:
            return self._axes[name]
        closest = max(filter(name.startswith, self._patterns), key=len, default=None)
        return None if closest is None else self._patterns[closest]


def _plain(name: str) -> str:
    """A definition spells nesting with dots, and we do with slashes."""
    return name.replace("\\.", ".").replace(".", "/")


def _pairs(packed: "array[float]") -> np.ndarray:
    return np.frombuffer(packed).reshape(-1, 2).T


def _are_steps(values: np.ndarray) -> np.ndarray:
    return np.asarray(values == np.floor(values.clip(0, MAX_STEP)))
