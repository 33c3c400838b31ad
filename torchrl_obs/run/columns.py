"""Go through a run's metrics without building a table of every step by every name."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from torchrl_obs.recording.arrays import as_numpy, is_valid
from torchrl_obs.recording.metric_frames import WALL_TIME, Series
from torchrl_obs.run.run import Run

_CELLS_AT_ONCE = 1 << 20


def metric_steps(run: Run) -> np.ndarray:
    """Every step that has a row of metrics, in order."""
    return as_numpy(run.metrics([WALL_TIME])["step"])


def each_metric(run: Run) -> Iterator[tuple[str, Series]]:
    """Each metric that has a value in view, without its gaps."""
    names = run.metric_names()
    at_once = max(1, _CELLS_AT_ONCE // max(1, len(metric_steps(run))))
    for start in range(0, len(names), at_once):
        yield from each_column(run.metrics(names[start : start + at_once]))


def each_column(table: pa.Table) -> Iterator[tuple[str, Series]]:
    """Each column after ``step`` that has a value, without its gaps."""
    steps = as_numpy(table["step"])
    for name, column in zip(table.column_names[1:], table.columns[1:], strict=True):
        logged = is_valid(column) if column.null_count else slice(None)
        if column.null_count < len(column):
            yield name, Series(steps[logged], as_numpy(column)[logged])
