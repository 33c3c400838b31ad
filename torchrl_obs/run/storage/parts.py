"""A piece of a run's rollouts, events or phases that is small enough to hold in memory."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.records import SCHEMAS
from torchrl_obs.run.storage.segments import EVERY_STEP, StepRange

# Columns that say who wrote a record. They are not stored with it.
_ORIGIN = {"attempt": pa.int64(), "rank": pa.int64(), "writer": pa.string()}
_LANE = {"host": pa.string(), "process": pa.string()}
_ADDED = _ORIGIN | _LANE


def schema_of(stream: Stream, columns: Sequence[str] | None = None) -> pa.Schema:
    """The schema of these columns, or of all, with ``step`` first."""
    return _schema(stream, None if columns is None else tuple(columns))


@functools.lru_cache(maxsize=64)
def _schema(stream: Stream, columns: tuple[str, ...] | None) -> pa.Schema:
    whole = pa.schema([*SCHEMAS[stream], *(_ADDED if stream == "phases" else _ORIGIN).items()])
    if columns is None:
        return whole
    if unknown := [name for name in columns if name not in whole.names]:
        raise KeyError(f"{stream} have no column {unknown[0]!r}. Use: {', '.join(whole.names)}.")
    return pa.schema([whole.field(name) for name in dict.fromkeys(["step", *columns])])


@dataclasses.dataclass(frozen=True)
class Part:
    """Each read gives the same rows, so that one can find rows and the next fetch them.

    Two parts from one ``Run`` are equal only if they give the same rows. A journal that has grown
    or was sealed, and a part that a new attempt reaches into, are new parts.

    Attributes:
        asked: The steps that were asked for. Records with no step belong only to ``EVERY_STEP``.
        hidden_from: The step from which a later attempt replaces this one.
        replaced: Earlier steps that a later attempt logged again.
    """

    stream: Stream
    read_stored: Callable[[Sequence[str]], pa.Table | None]
    origin: dict[str, int | str]
    asked: StepRange
    hidden_from: float
    replaced: Sequence[int]

    @property
    def _is_filtered(self) -> bool:
        return self.asked != EVERY_STEP or self.hidden_from < math.inf or bool(self.replaced)

    def count(self) -> int:
        """How many rows it has. For most parts that takes no read."""
        table = self.read([]) if self._is_filtered else self.read_stored([])
        return 0 if table is None else len(table)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        schema = schema_of(self.stream, columns)
        table = self.read_stored([name for name in schema.names if name not in _ADDED])
        if table is None:
            return schema.empty_table()
        if self._is_filtered and len(table):
            steps = pc.fill_null(table["step"], -1).to_numpy()
            visible = steps < self.hidden_from
            if self.replaced:
                visible &= ~np.isin(steps, self.replaced)
            if self.asked != EVERY_STEP:
                visible &= (steps >= max(0, self.asked.low)) & (steps <= self.asked.high)
            table = table if visible.all() else table.filter(visible)
        if table.schema.equals(schema):
            return table
        arrays = [
            pa.repeat(pa.scalar(self.origin.get(name), _ADDED[name]), len(table))
            if name in _ADDED
            else table[name]
            for name in schema.names
        ]
        return pa.table(arrays, schema=schema)
