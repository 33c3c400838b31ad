"""Turn a full journal into Parquet, under the same name.

One rename does it, so a reader, a copy or a crash finds each record exactly once.
"""

from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from torchrl_obs.recording import records
from torchrl_obs.recording.arrays import as_arrow
from torchrl_obs.recording.frames import scan
from torchrl_obs.recording.layout import Stream, replace_file
from torchrl_obs.recording.metric_frames import MetricDecoder
from torchrl_obs.recording.sealed_file import with_checksums

# In the file's metadata: the name of the metric in each row group.
NAMES_KEY = b"metrics"

_SERIES_SCHEMA = pa.schema(
    [pa.field("step", pa.int64(), False), pa.field("value", pa.float64(), False)]
)
_BYTES_PER_ROW_GROUP = 1 << 20
_OPTIONS = {"compression": "zstd", "write_statistics": ["step"]}


def seal(stream: Stream, path: Path) -> None:
    """Replace the journal at ``path``, which must not grow again."""
    data = path.read_bytes()
    payloads, damaged, end = scan(data)
    if damaged or not payloads or end < len(data):
        return  # It stays a journal, so that readers report the damage.
    sink = pa.BufferOutputStream()
    if stream == "metrics":
        _write_metrics(sink, payloads)
    else:
        rows_per_group = max(1, len(payloads) * _BYTES_PER_ROW_GROUP // len(data))
        table = records.decode(stream, payloads)
        pq.write_table(table, sink, rows_per_group, **_OPTIONS)
    replace_file(path, with_checksums(sink.getvalue().to_pybytes()))


def _write_metrics(sink: pa.NativeFile, payloads: list[bytes]) -> None:
    series = MetricDecoder().decode(payloads)
    schema = _SERIES_SCHEMA.with_metadata({NAMES_KEY: msgspec.json.encode(list(series))})
    with pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=False,
        column_encoding={"step": "DELTA_BINARY_PACKED", "value": "BYTE_STREAM_SPLIT"},
        **_OPTIONS,
    ) as writer:
        for steps, values in series.values():
            writer.write_table(
                pa.Table.from_arrays([as_arrow(steps), as_arrow(values)], schema=schema), len(steps)
            )
