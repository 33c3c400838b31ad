"""The numbers under one key, for each row of a batch."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from torchrl_obs.guard import MetricError
from torchrl_obs.logger.tensors import as_tensor, to_device

ABSENT = -1
_CELLS_PER_CHUNK = 1 << 18
# A GPU has no cache to fit, and pays for each kernel that it launches.
_DEVICE_CHUNK_FACTOR = 32


class Column:
    """A vector per row, stored as one ``[rows, width]`` tensor or as a tensor per row.

    Attributes:
        widths: The number of elements in each row, or ``ABSENT``.
        dense: Whether the rows are one tensor, and so may hold padding.
        nested: Whether the rows came from a nested tensor, and so hold none.
    """

    def __init__(self, rows: torch.Tensor | Sequence[Any], *, nested: bool = False) -> None:
        self.dense = isinstance(rows, torch.Tensor)
        self.nested = nested
        self.widths: NDArray[np.int64]
        if isinstance(rows, torch.Tensor):
            rows = as_tensor(rows)
            self.widths = np.full(len(rows), rows.shape[1])
        elif set(map(type, rows)) == {torch.Tensor} and not rows[0].is_mps:
            self.widths = np.fromiter(map(torch.Tensor.numel, rows), np.int64, len(rows))
        else:
            tensors = [None if row is None else as_tensor(row) for row in rows]
            self.widths = np.array([ABSENT if row is None else row.numel() for row in tensors])
            empty = next(row for row in tensors if row is not None).new_empty(0)
            rows = [empty if row is None else row for row in tensors]
        self._rows = rows
        self.device: torch.device = (rows if isinstance(rows, torch.Tensor) else rows[0]).device

    def cut_from_dense(self) -> bool:
        """Whether the rows are one tensor, or whole rows of one, as a lazy storage keeps them."""
        if self.dense or self.widths.min() != self.widths.max():
            return self.dense
        bases = (row._base for row in self._rows)
        return all(b is not None and b.ndim > 1 and b.shape[-1] == self.widths[0] for b in bases)

    def whole(self) -> torch.Tensor:
        """All rows, aligned on the right."""
        return self.tail(slice(None), int(self.widths.max()))

    def scalars(self) -> torch.Tensor:
        """Each row's only element, or NaN where it has none."""
        if self.widths.max() > 1:
            raise ValueError(f"expected one number a row, got {self.widths.max()}")
        rows = self._rows
        if self.widths.min() < 1:
            missing = torch.full((1,), math.nan, device=self.device)
            return torch.cat([row.reshape(1).double() if row.numel() else missing for row in rows])
        if isinstance(rows, torch.Tensor):
            return rows[:, 0]
        if len(set(map(torch.Tensor.dim, rows))) > 1:
            rows = [row.reshape(1) for row in rows]
        return torch.stack(list(rows)).reshape(-1)

    def tail(self, rows: slice, width: int) -> torch.Tensor:
        """The last ``width`` elements of these rows, with zeros before shorter ones.

        A response ends its sequence, so values that cover the whole sequence and values that
        cover only the response line up once both are aligned on the right.
        """
        block = self._rows[rows]
        if not isinstance(block, torch.Tensor):
            vectors = [row if row.ndim == 1 else row.reshape(-1) for row in block]
            if len({row.dtype for row in vectors}) > 1:
                vectors = [row.double() for row in vectors]
            block = pad_sequence(vectors, batch_first=True, padding_side="left")
        if block.shape[1] >= width:
            return block[:, block.shape[1] - width :]
        return torch.nn.functional.pad(block, (width - block.shape[1], 0))


def per_token(value: Any) -> Column | None:
    """A column with a row per response, or ``None`` if there are no values."""
    if isinstance(value, torch.Tensor) and value.is_nested:
        value = value.unbind()
    if isinstance(value, list | tuple) and value and np.ndim(value[0]):
        return Column(value)
    tensor = torch.atleast_2d(as_tensor(value))
    if tensor.ndim > 2 and tensor.shape[-1] == 1:
        tensor = tensor.squeeze(-1)
    return Column(tensor.flatten(0, -2)) if tensor.numel() else None


def end_to_end(rows: Any) -> torch.Tensor:
    """All rows as one of shape ``[1, n]``. A jagged tensor's lengths are not read for this."""
    if getattr(rows, "layout", None) is torch.jagged and rows.lengths() is None:
        return as_tensor(rows.values()).reshape(1, -1)
    if isinstance(rows, torch.Tensor) and not rows.is_nested:
        return as_tensor(rows).reshape(1, -1)
    parts = rows.unbind() if isinstance(rows, torch.Tensor) else rows
    return torch.cat([as_tensor(part).reshape(1, -1) for part in parts], 1)


def require_alike(name: str, column: Column | None, other_name: str, other: Column) -> Column:
    if column is None or not np.array_equal(column.widths, other.widths):
        raise MetricError(
            f"{name} has {_extent(column)}, and {other_name} has {_extent(other)}. Pass tensors "
            "of one shape, or lists with a tensor for each response."
        )
    return column


def _extent(column: Column | None) -> str:
    if column is None:
        return "no values"
    return f"{column.widths.sum()} values in {len(column.widths)} rows"


def chunks(widths: NDArray[np.int64], device: torch.device) -> Iterator[tuple[slice, int]]:
    """Runs of rows, with their greatest width, that are small enough to stay in the cache."""
    cells = _CELLS_PER_CHUNK * (1 if device.type == "cpu" else _DEVICE_CHUNK_FACTOR)
    size = max(1, cells // max(1, int(widths.max())))
    for start in range(0, len(widths), size):
        rows = slice(start, start + size)
        yield rows, max(1, int(widths[rows].max()))


def last_positions(counts: NDArray[np.int64], width: int, device: torch.device) -> torch.Tensor:
    """A ``[rows, width]`` mask that is true on the last ``counts`` positions of each row."""
    remaining = torch.arange(width, 0, -1, device=device)
    return remaining <= to_device(counts, device)[:, None]
