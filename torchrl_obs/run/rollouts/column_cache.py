"""A few light columns of all of a run's rollouts or phases, kept up to date."""

from collections.abc import Sequence

import pyarrow as pa

from torchrl_obs.recording.layout import Stream
from torchrl_obs.run.rollouts.blocks import Block, Blocks
from torchrl_obs.run.run import Run
from torchrl_obs.run.storage.parts import Part, schema_of


class ColumnCache:
    """Each call reads only the parts that are new. Any thread may make one."""

    def __init__(self, run: Run, stream: Stream, columns: Sequence[str]) -> None:
        self._blocks, self._schema = Blocks(run, stream), schema_of(stream, columns)
        self._latest: tuple[list[Block], pa.Table] = [], self._schema.empty_table()

    def table(self) -> pa.Table:
        """``step`` and the columns, in the order of writing, and in a few large chunks.

        It is the same object for as long as the records are the same.
        """
        blocks, (known, table) = self._blocks.current(), self._latest
        if blocks != known:
            tables = [block.joined(self._read, _combined) for block in blocks]
            table = pa.concat_tables(tables) if tables else self._schema.empty_table()
            self._latest = blocks, table
        return table

    def _read(self, part: Part) -> pa.Table:
        return part.read(self._schema.names)


def _combined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks()
