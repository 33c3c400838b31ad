"""One table of a run, in pieces that fit in memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.metric_frames import WALL_TIME
from torchrl_obs.run.columns import each_metric, metric_steps
from torchrl_obs.run.run import Run
from torchrl_obs.run.storage.parts import schema_of
from torchrl_obs.run.strict_json import to_objects

_CELLS_AT_ONCE = 200_000
_MIN_STEPS_AT_ONCE = 256


class Step(NamedTuple):
    """The metrics that have a value at one step, and its time if the log gives that."""

    number: int
    wall_time: float | None
    metrics: dict[str, float]


class Source:
    """Metrics come in step order, and other records in the order of writing.

    Args:
        run: What to export.
        stream: Which of its tables.
        track: Wraps the pieces as they are gone through, as a progress bar does.

    Attributes:
        rows: How many rows have been handed out.
    """

    def __init__(
        self, run: Run, stream: Stream, track: Callable[[Sequence[Any]], Iterable[Any]] = iter
    ) -> None:
        self.run, self.stream, self._track = run, stream, track
        self.rows = 0

    @cached_property
    def schema(self) -> pa.Schema:
        if self.stream != "metrics":
            return schema_of(self.stream)
        metrics = [(name, pa.float64()) for name, _ in each_metric(self.run)]
        return pa.schema([("step", pa.int64()), *metrics])

    def tables(self) -> Iterator[pa.Table]:
        return (table.select(self.schema.names) for table in self._pieces())

    def objects(self) -> Iterator[dict[str, Any]]:
        return (row for table in self.tables() for row in to_objects(table, self.stream))

    def steps(self) -> Iterator[Step]:
        for table in self._pieces():
            for row in table.to_pylist():
                step, wall_time = row.pop("step"), row.pop(WALL_TIME)
                metrics = {name: value for name, value in row.items() if value is not None}
                yield Step(step, None if math.isnan(wall_time) else wall_time, metrics)

    def _pieces(self) -> Iterator[pa.Table]:
        if self.stream == "metrics":
            tables = self._metric_windows()
        else:
            tables = (part.read() for part in self._track(self.run.parts(self.stream)))
        for table in filter(len, tables):
            self.rows += len(table)
            yield table
        self.run.attempts()  # Raises if the run is gone, and the export therefore incomplete.

    def _metric_windows(self) -> Iterator[pa.Table]:
        steps = metric_steps(self.run)
        size = max(_MIN_STEPS_AT_ONCE, _CELLS_AT_ONCE // len(self.schema))
        for start in self._track(range(0, len(steps), size)):
            first, last = steps[start : start + size][[0, -1]].tolist()
            yield self.run.metrics([*self.schema.names, WALL_TIME], (first, last))
