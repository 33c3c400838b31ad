"""The rows of a Parquet file."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.lines import MAX_TABLE_BYTES
from torchrl_obs.recording.layout import RecordingError

MARK = b"PAR1"
MAX_VALUES = 500_000_000
_VALUES_AT_ONCE = 1 << 16


def read_rows(source: Source) -> Iterator[dict[str, Any]]:
    """Each row, with ``None`` where it has no value."""
    import pyarrow.parquet as pq

    try:
        with source.path.open("rb") as raw, pq.ParquetFile(raw) as file:
            _check_size(source, file.metadata)
            names, counted = _names(file), _counted_index(file)
            rows_at_once = 1 + _VALUES_AT_ONCE // max(16, len(names))
            for batch in file.iter_batches(rows_at_once, columns=names, use_threads=False):
                batch.validate(full=True)
                for row in batch.to_pylist(maps_as_pydicts="strict"):
                    yield {name: next(values) for name, values in counted.items()} | row
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = str(error).strip().rstrip(".")
        raise RecordingError(f"{source.path} is cut off or damaged: {cause}.") from None


def read_numbers(source: Source) -> pa.Table | None:
    """``None`` unless every column is numeric and the file is sound."""
    import pyarrow.parquet as pq

    with (
        suppress(pa.ArrowException, OSError, ValueError),
        source.path.open("rb") as raw,
        pq.ParquetFile(raw) as file,
    ):
        names = _names(file)
        kinds = [field.type for field in file.schema_arrow if field.name in names]
        are_numbers = all(pa.types.is_integer(k) or pa.types.is_floating(k) for k in kinds)
        if are_numbers and len(set(names)) == len(names) and not _counted_index(file):
            table = file.read(names, use_threads=False)
            columns = [column.cast(pa.float64(), safe=False) for column in table.columns]
            return pa.Table.from_arrays(columns, names)
    return None


def _names(file: Any) -> list[str]:
    """An index of pandas that has no name says nothing."""
    return [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]


def _counted_index(file: Any) -> dict[str, Iterator[int]]:
    """pandas stores an evenly spaced index, as after ``set_index("step")``, in no column."""
    with suppress(TypeError, KeyError, IndexError, ValueError, RecursionError):
        index = file.schema_arrow.pandas_metadata["index_columns"][0]
        if isinstance(index["name"], str):
            return {index["name"]: itertools.count(index["start"], index["step"])}
    return {}


def _check_size(source: Source, metadata: Any) -> None:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    size = sum(group.total_byte_size for group in groups)
    if size > MAX_TABLE_BYTES or metadata.num_rows * metadata.num_columns > MAX_VALUES:
        raise RecordingError(
            f"{source.path} unpacks to more than 4 GiB or {MAX_VALUES:,} values, which are the "
            "limits for a table."
        )
