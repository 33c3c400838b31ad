"""Sort a table that takes much of the memory, or has more text than one Arrow array holds."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchrl_obs.recording.arrays import as_arrow

BYTES_AT_ONCE = 32 << 20


def sorted_rows(tables: list[pa.Table], by: Sequence[str]) -> pa.Table:
    """Their rows in a stable order, nulls first. Each table is let go of once it is used up.

    >>> sorted_rows([pa.table({"step": [3, 1]}), pa.table({"step": [2]})], ["step"]).to_pydict()
    {'step': [1, 2, 3]}
    """
    keys = pa.concat_tables(table.select(by) for table in tables).combine_chunks()
    order = pc.sort_indices(keys, [(name, "ascending", "at_start") for name in by])
    order = order.to_numpy().view(np.int64)
    del keys
    if (order[1:] > order[:-1]).all():
        return pa.concat_tables(tables)
    starts = np.cumsum([0, *map(len, tables)])
    rows_left, empty = np.diff(starts), tables[0].schema.empty_table()
    size = sum(table.get_total_buffer_size() for table in tables)
    batches = []
    for rows in np.array_split(order, min(len(order), 1 + size // BYTES_AT_ONCE)):
        as_stored = rows.argsort(kind="stable")
        rising = rows[as_stored]
        edges, pieces = rising.searchsorted(starts), []
        for index in np.flatnonzero(np.diff(edges)).tolist():
            own = rising[edges[index] : edges[index + 1]] - starts[index]
            is_a_stretch = own[-1] - own[0] + 1 == len(own)
            table = tables[index]
            pieces.append(table.slice(own[0], len(own)) if is_a_stretch else table.take(own))
            rows_left[index] -= len(own)
            if not rows_left[index]:
                tables[index] = empty
        places = np.empty_like(rows)
        places[as_stored] = np.arange(len(rows))
        batches.append(pa.concat_tables(pieces).take(as_arrow(places)))
    return pa.concat_tables(batches)
