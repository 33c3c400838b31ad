"""Numbers between NumPy and Arrow, whose own calls for that spend 0.1 s to import pandas."""

import numpy as np
import pyarrow as pa


def as_arrow(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """
    >>> as_arrow(np.arange(6.0)[::2], np.array([True, False, True])).to_pylist()
    [0.0, None, 4.0]
    """
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def as_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """Of float64 or int64. Where the column is null, the value is arbitrary."""
    kind = np.dtype({pa.float64(): np.float64, pa.int64(): np.int64}[column.type])
    pieces = [
        np.frombuffer(chunk.buffers()[1], kind, len(chunk), chunk.offset * kind.itemsize)
        for chunk in column.chunks
        if len(chunk)
    ]
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, kind), *pieces])


def is_valid(column: pa.ChunkedArray) -> np.ndarray:
    """Whether each value is not null."""
    pieces = [np.empty(0, bool)]
    for chunk in column.chunks:
        if chunk.null_count:
            bits = np.unpackbits(np.frombuffer(chunk.buffers()[0], np.uint8), bitorder="little")
            pieces.append(bits[chunk.offset :][: len(chunk)].astype(bool))
        else:
            pieces.append(np.ones(len(chunk), bool))
    return np.concatenate(pieces)
