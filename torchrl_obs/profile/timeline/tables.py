"""Rows as Arrow tables. Arrow is imported only here, and a command does without it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from torchrl_obs.text import printable

if TYPE_CHECKING:
    import pyarrow as pa


def to_arrow(row_type: type, rows: Sequence[tuple[Any, ...]]) -> "pa.Table":
    """The columns have their types also where there is no row."""
    import pyarrow as pa

    columns = {}
    for place, (name, hint) in enumerate(get_type_hints(row_type).items()):
        types = set(get_args(hint) or [hint]) - {type(None)}
        values = [row[place] for row in rows]
        if types in ({float}, {int}):
            columns[name] = pa.array(values, pa.float64() if float in types else pa.int64())
        else:  # A role is a folder's name, which need not be UTF-8.
            columns[name] = pa.array([value and printable(value) for value in values], pa.string())
    return pa.table(columns)
