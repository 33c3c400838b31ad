"""Read dense, jagged, ragged and lazily stacked batches as one list of rows.

This is the only module that walks tensordict's internals. Its public ``get`` takes over a
microsecond per row and key, which is more than all the arithmetic that follows.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import LazyStackedTensorDict, TensorDict, is_tensor_collection, is_tensorclass
from tensordict.tensorclass import NonTensorDataBase

from torchrl_obs.guard import MetricError
from torchrl_obs.logger.batch.column import Column
from torchrl_obs.logger.batch.keys import Key
from torchrl_obs.logger.batch.staging import stage
from torchrl_obs.logger.tensors import is_jagged_on_device

SAMPLED_INDEX = ("index",)


class _Rows(list[Any]):
    """An entry of the batch that is already split into one item per row."""


def is_batch(data: Any) -> bool:
    """Whether :class:`Batch` can read ``data``."""
    if isinstance(data, list | tuple):
        return all(map(_has_keys, {type(item): item for item in data}.values()))
    return _has_keys(data)


class Batch:
    """A read-only view of a batch, flattened to rows. A row is one turn.

    Args:
        data: A TensorDict or TensorClass, a mapping of columns, or a list with one mapping or
            TensorDict per rollout.

    Attributes:
        size: The number of rows.
        turns_per_sequence: How the rows divide along time, or ``None`` if the batch is flat.
    """

    def __init__(self, data: Any) -> None:
        if not is_batch(data):
            raise MetricError(
                f"A {type(data).__name__} is not a batch. Pass a TensorDict, a mapping of "
                "columns, or a list with a mapping for each rollout."
            )
        self.turns_per_sequence: NDArray[np.int64] | None = None
        if isinstance(data, LazyStackedTensorDict) and -1 in data.batch_size:
            data = data.unbind(0)  # Trajectories of unequal length.
        if isinstance(data, list | tuple):
            shapes = [getattr(item, "batch_size", ()) for item in data]
            if any(shapes):
                pairs = zip(data, shapes, strict=True)
                data = [row for item, shape in pairs for row in _split(item, shape)]
                self.turns_per_sequence = np.array([math.prod(shape) for shape in shapes])
            data = _Rows(data)
            self._shape: tuple[int, ...] = (len(data),)
        else:
            self._shape = _batch_shape(data)
            if len(self._shape) > 1:
                self.turns_per_sequence = np.full(math.prod(self._shape[:-1]), self._shape[-1])
        self.size = math.prod(self._shape)
        self._entries: dict[Key, Any] = {(): data}
        self._split_entries: dict[Key, _Rows] = {}
        self._containers: dict[Key, tuple[Any, set[Any]]] = {}

    def __contains__(self, key: Key) -> bool:
        return self._entry(key) is not None

    def is_dense(self, key: Key) -> bool:
        return isinstance(entry := self._entry(key), torch.Tensor) and not entry.is_nested

    def is_on_device(self, key: Key) -> bool:
        entry = self._entry(key)
        if isinstance(entry, list | tuple):
            entry = next((row for row in entry if row is not None), None)
        return isinstance(entry, torch.Tensor) and not entry.is_cpu

    def is_jagged_on_device(self, key: Key) -> bool:
        in_rows = isinstance(self._container(())[0], _Rows)
        return not in_rows and is_jagged_on_device(self._entry(key))

    def move_to_host(self, keys: list[Key], shapes: Sequence[Key] = ()) -> Callable[[], None]:
        """Start to copy the entries under ``keys``, and the row lengths of those under ``shapes``.

        Once the returned function is called, the batch reads these without its device.
        """
        staged = {key: stage(self._entry(key)) for key in keys if self.is_on_device(key)}
        for key in filter(self.is_jagged_on_device, set(shapes) - set(keys)):
            staged[key] = stage(self._entry(key), with_values=False)

        def finish() -> None:
            for key, read in staged.items():
                self._entries[key] = _Rows(read()) if type(self._entry(key)) is _Rows else read()
                self._split_entries.pop(key, None)

        return finish

    def names(self, key: Key) -> list[str]:
        """The keys directly under ``key``, in any row."""
        return sorted(name for name in self._container(key)[1] if isinstance(name, str))

    def column(self, key: Key) -> Column | None:
        """The numbers under ``key``, or ``None`` if no row has any."""
        entry = self._entry(key)
        if isinstance(entry, np.ndarray) and entry.dtype.kind in "biuf":
            entry = torch.from_numpy(entry.copy())
        if isinstance(entry, torch.Tensor) and not entry.is_nested:
            self._check_length(key, entry)
            return Column(entry.reshape(self.size, entry.numel() // self.size))
        rows = self._rows(key)
        if all(row is None for row in rows):
            return None
        return Column(rows, nested=isinstance(entry, torch.Tensor))

    def labels(self, key: Key) -> list[Any] | None:
        """A hashable value for each row, such as a string, an id or a flag."""
        entry = self._entry(key)
        if isinstance(entry, torch.Tensor) and not entry.is_nested and entry.numel() == self.size:
            return entry.reshape(-1).tolist()
        rows = self._rows(key)
        if not set(map(type, rows)) <= {str, bool, int, type(None)}:
            rows = [_label(row) for row in rows]
        return rows if rows.count(None) < len(rows) else None

    def example(self, key: Key) -> Any:
        """What the first row that has ``key`` holds there."""
        entry = self._entry(key)
        if isinstance(entry, torch.Tensor):
            return entry
        rows = (self.item(key, row) for row in range(self.size))
        return next((value for value in rows if value is not None), None)

    def repeats_a_row(self) -> bool:
        """Whether it shows that a row was drawn twice, as sampling with replacement does."""
        rows = self._container(())[0]
        drawn = self.labels(SAMPLED_INDEX) or (
            list(map(id, rows)) if isinstance(rows, _Rows) else []
        )
        return len(set(drawn)) < len(drawn)

    def item(self, key: Key, row: int) -> Any:
        """What one row holds under ``key``."""
        entry = self._entry(key)
        if entry is None:
            return None
        return _unwrapped([self._split_entry(key)[row]])[0]

    def _rows(self, key: Key) -> list[Any]:
        if key not in self:
            return []
        rows = self._split_entry(key)
        return rows if set(map(type, rows)) == {torch.Tensor} else _unwrapped(rows)

    def _split_entry(self, key: Key) -> _Rows:
        entry = self._entry(key)
        if isinstance(entry, _Rows):
            return entry
        if key not in self._split_entries:
            self._check_length(key, entry)
            self._split_entries[key] = _Rows(_split(entry, self._shape))
        return self._split_entries[key]

    def _check_length(self, key: Key, entry: Any) -> None:
        if self._shape and _is_column(entry) and _length(entry) != self._shape[0]:
            raise MetricError(
                f"{key} has {_length(entry)} rows and the batch has {self._shape[0]}. Give every "
                "column one entry per rollout."
            )

    def _entry(self, key: Key) -> Any:
        if key not in self._entries:
            (container, names), name = self._container(key[:-1]), key[-1]
            if name not in names:
                self._entries[key] = None
            elif isinstance(container, _Rows):
                self._entries[key] = _Rows([entries.get(name, None) for entries in container])
            else:
                self._entries[key] = container.get(name)
        return self._entries[key]

    def _container(self, key: Key) -> tuple[Any, set[Any]]:
        """The mapping at ``key``, or one for each row, and all the names in it."""
        if key not in self._containers:
            entry = self._entry(key)
            if not isinstance(entry, _Rows):
                [entry] = _mappings([entry])
                if isinstance(entry, LazyStackedTensorDict):
                    entry = _Rows(_split(entry, self._shape))
            if isinstance(entry, _Rows):
                mappings = _mappings(entry)
                keys = [row if type(row) is dict else row.keys() for row in mappings]
                self._containers[key] = _Rows(mappings), set().union(*keys)
            else:
                self._containers[key] = entry, set(entry.keys())
        return self._containers[key]


def _has_keys(data: Any) -> bool:
    return isinstance(data, Mapping) or is_tensor_collection(data)


def _mappings(nodes: list[Any]) -> list[Any]:
    """The plainest mapping behind each node. Nodes of one type are taken in a single pass."""
    kind, *other_kinds = set(map(type, nodes))
    if other_kinds:
        return [_mappings([node])[0] for node in nodes]
    if kind is TensorDict:
        return [node._tensordict for node in nodes]
    if issubclass(kind, NonTensorDataBase):
        return _mappings(_unwrapped(nodes))
    if is_tensorclass(kind):
        return _mappings([node._tensordict for node in nodes])
    return nodes if _has_keys(nodes[0]) else [{}] * len(nodes)


def _batch_shape(data: Any) -> tuple[int, ...]:
    if shape := tuple(getattr(data, "batch_size", ())):
        return shape
    if is_tensor_collection(data):
        # A single row, or columns whose batch_size was never set.
        lengths = {_length(leaf) if leaf.ndim else 1 for leaf in data.values(True, True)}
        return tuple(lengths) if len(lengths) == 1 and lengths != {1} else ()
    for value in data.values():
        if _has_keys(value) and (shape := _batch_shape(value)):
            return shape
        if _is_column(value):
            return (_length(value),)
    return ()


def _is_column(value: Any) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple)


def _length(column: Any) -> int:
    return column.size(0) if isinstance(column, torch.Tensor) else len(column)


def _split(node: Any, shape: Sequence[int]) -> list[Any]:
    """One item per row, in row-major order."""
    if not shape:
        return [node]
    if isinstance(node, NonTensorDataBase):
        [node] = _unwrapped([node])
    if isinstance(node, LazyStackedTensorDict) and 0 < node.stack_dim == len(shape) - 1:
        turns = [_split(part, shape[:-1]) for part in node.tensordicts]
        return [row for sequence in zip(*turns, strict=True) for row in sequence]
    if isinstance(node, LazyStackedTensorDict) and node.stack_dim == 0:
        parts = node.tensordicts
    elif isinstance(node, torch.Tensor) or is_tensor_collection(node):
        parts = node.unbind(0)
    elif _is_column(node) and len(node) == shape[0]:
        parts = node
    else:  # One value that all rows share.
        return [node] * math.prod(shape)
    if len(shape) == 1:
        return list(parts)
    return [row for part in parts for row in _split(part, shape[1:])]


def _unwrapped(values: list[Any]) -> list[Any]:
    wrappers = {kind for kind in set(map(type, values)) if issubclass(kind, NonTensorDataBase)}
    return [v._non_tensordict["data"] if type(v) in wrappers else v for v in values]


def _label(value: Any) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        items = value.reshape(-1).tolist()
        return items[0] if len(items) == 1 else tuple(items)
    return repr(value) if isinstance(value, list | dict) else value
