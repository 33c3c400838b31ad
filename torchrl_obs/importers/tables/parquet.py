"""The rows of a Parquet file."""

from collections.abc import Iterator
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
        with pq.ParquetFile(source.path) as file:
            _check_size(source, file.metadata)
            # The index that pandas writes says nothing.
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            rows_at_once = 1 + _VALUES_AT_ONCE // max(16, len(names))
            for batch in file.iter_batches(rows_at_once, columns=names, use_threads=False):
                batch.validate(full=True)
                yield from batch.to_pylist(maps_as_pydicts="strict")
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = str(error).strip().rstrip(".")
        raise RecordingError(f"{source.path} is cut off or damaged: {cause}.") from None


def _check_size(source: Source, metadata: Any) -> None:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    size = sum(group.total_byte_size for group in groups)
    if size > MAX_TABLE_BYTES or metadata.num_rows * metadata.num_columns > MAX_VALUES:
        raise RecordingError(
            f"{source.path} unpacks to more than 4 GiB or {MAX_VALUES:,} values, which are the "
            "limits for a table."
        )
