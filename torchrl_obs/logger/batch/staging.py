"""Copy an entry of a batch to the host as it is, for what cannot be reduced on its device."""

from collections.abc import Callable
from typing import Any

import torch

from torchrl_obs.logger.tensors import HostCopy, as_tensor


def stage(entry: Any, *, with_values: bool = True) -> Callable[[], Any]:
    """Start the copy of a tensor or of a list of rows, and return the function that reads it.

    Args:
        entry: What the batch holds under one key.
        with_values: Without, a jagged tensor arrives with its shape and undefined values.
    """
    if not isinstance(entry, torch.Tensor):
        copy = HostCopy([as_tensor(row) for row in entry if isinstance(row, torch.Tensor)])

        def read_rows() -> list[Any]:
            moved = iter(copy.read())
            return [next(moved) if isinstance(row, torch.Tensor) else row for row in entry]

        return read_rows
    if not entry.is_nested:
        copy = HostCopy([as_tensor(entry)])
        return lambda: copy.read()[0]
    if entry.layout is not torch.jagged:
        rows = stage(entry.detach().unbind())
        return lambda: torch.nested.as_nested_tensor(rows())

    jagged: Any = entry.detach()
    values = jagged.values()
    if not with_values:
        values = torch.empty(values.shape, dtype=torch.bool, device="cpu")
    lengths = [] if jagged.lengths() is None else [jagged.lengths()]
    copy = HostCopy([values, jagged.offsets(), *lengths])

    def read_jagged() -> torch.Tensor:
        values, offsets, *lengths = copy.read()
        return torch.nested.nested_tensor_from_jagged(
            values, offsets, next(iter(lengths), None), jagged._ragged_idx
        )

    return read_jagged
