"""Find the numbers in a loss output or a dict of metrics by iterating it."""

import dataclasses
import numbers
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from types import ModuleType
from typing import Any

import msgspec
import numpy as np
import torch
from tensordict import LazyStackedTensorDict, is_tensor_collection, is_tensorclass, lazy_stack
from tensordict.utils import is_non_tensor

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.batch.column import end_to_end, per_token, require_alike
from torchrl_obs.logger.dtensor import Piece, empty_piece, is_dtensor
from torchrl_obs.logger.tensors import (
    HostCopy,
    HostFloats,
    Metrics,
    as_tensor,
    is_jagged_on_device,
    to_device,
)
from torchrl_obs.text import printable

_CURE = "Pass a number or a real-valued tensor."


class Numbers(msgspec.Struct):
    """Named numbers, and this rank's pieces of those that are spread over several."""

    values: Metrics = {}
    pieces: dict[str, Piece] = {}


class Fields:
    """Collects one number for each numeric field, reduced on its device. Names join with ``/``.

    Args:
        guard: A field that fails costs only itself.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._numbers = Numbers()
        self._reduced: list[HostFloats] = []
        self._stacked: list[tuple[list[str], HostCopy]] = []

    def add_loss(self, loss: Any, mask: Any) -> None:
        """``training/<field>`` for each numeric field, or ``training/loss`` for a bare value."""
        fields = {"loss": loss} if fields_of(loss) is None else loss
        if not self.add(fields, "training/", mask=mask, skip_others=True) and loss is not None:
            raise MetricError(
                f"The {type(loss).__name__} holds no numbers in named fields. Pass the output of "
                "a loss, a mapping of names to values, or a tensor."
            )

    def add(
        self, source: Any, prefix: str = "", *, mask: Any = None, skip_others: bool = False
    ) -> bool:
        """Add the fields of ``source``, and say whether any was numeric.

        Args:
            source: Anything with fields.
            prefix: Goes before each name.
            mask: Fields that are per token are averaged where it is true.
            skip_others: Pass over fields that are not numbers, instead of reporting them.
        """
        if not prefix and _is_plain(source):
            self._numbers.values |= source
            return bool(source)
        values, reduced = {}, {}
        scalars: dict[object, dict[str, torch.Tensor]] = {}
        has_arrays = False
        for name, value in _leaves(source, prefix, parents=()):
            if type(value) in (float, int):
                values[name] = value
                continue
            if _is_gpu_scalar(value):
                has_arrays = True
                scalars.setdefault((value.device, value.dtype), {})[name] = value
                continue
            with self._guard(name, _CURE):
                if isinstance(value, numbers.Real | np.bool_):
                    values[name] = (
                        int(value) if isinstance(value, numbers.Integral) else float(value)
                    )
                elif _is_numeric_array(value):
                    has_arrays = True
                    if type(value) is not torch.Tensor and is_dtensor(value):
                        reduced[name] = self._local_total_and_count(name, value, mask)
                        continue
                    tensor = as_tensor(value)
                    if tensor.is_cpu and tensor.numel() == 1 and not tensor.is_nested:
                        values[name] = float(tensor)
                    elif tensor.numel():
                        reduced[name] = _total_and_count(tensor, mask)
                elif value is not None and not skip_others:
                    kind = type(value).__name__
                    raise MetricError(f"It is a {kind}. {_CURE} Text goes to log_text.")
        self._numbers.values |= values
        for alike in scalars.values():  # One kernel for all, as a loss has little else.
            with self._guard(", ".join(alike), _CURE, site=f"{prefix}* scalars"), torch.no_grad():
                self._stacked.append((list(alike), HostCopy([torch.stack([*alike.values()])])))
        if reduced:
            self._reduced.append(HostFloats(reduced))
        return has_arrays or bool(values)

    def read(self) -> Numbers:
        numbers = self._numbers
        for names, stacked in self._stacked:
            with self._guard("the numbers on a device", _CURE):
                numbers.values.update(zip(names, stacked.read()[0].double().tolist(), strict=True))
        for reduced in self._reduced:
            with self._guard("the numbers on a device", _CURE):
                for name, result in reduced.read().items():
                    total, count = result.tolist() if len(result) > 1 else (float(result[0]), 1)
                    if name in numbers.pieces:
                        numbers.pieces[name].total, numbers.pieces[name].count = total, count
                    elif count:
                        numbers.values[name] = total / count
        return numbers

    def _local_total_and_count(self, name: str, tensor: Any, mask: Any) -> torch.Tensor:
        piece = empty_piece(tensor)
        result = _total_and_count(as_tensor(tensor.detach().to_local()), mask)
        if piece:
            self._numbers.pieces[name] = piece
        return result


def _is_plain(source: Any) -> bool:
    """Whether it is a dict that needs no work, which is told without a loop in Python."""
    return (
        type(source) is dict
        and set(map(type, source.values())) <= {float, int}
        and set(map(type, source)) <= {str}
        and "".join(source).isprintable()
    )


def _is_gpu_scalar(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and value.is_cuda
        and not value.ndim
        and not value.dtype.is_complex
    )


def _is_numeric_array(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not value.is_complex()
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _total_and_count(tensor: torch.Tensor, mask: Any) -> torch.Tensor:
    """The sum and the number of the elements that count. A lone element stands for itself."""
    if tensor.is_meta:
        raise MetricError("It is a meta tensor, which holds no value. Pass a real one.")
    if not tensor.is_nested and tensor.numel() == 1:
        return tensor
    if mask is not None and (pair := _beside_mask(tensor, mask)):
        counted = to_device(pair[1], tensor.device) > 0
        total = torch.where(counted, pair[0], 0).sum(dtype=torch.float64)
        return torch.stack([total, counted.sum()])
    if tensor.is_nested:
        tensor = end_to_end(tensor)
    total = tensor.sum(dtype=torch.float64)
    return torch.stack([total, torch.full_like(total, tensor.numel())])


def _beside_mask(tensor: torch.Tensor, mask: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The field and the mask in one shape, or ``None`` if the field is not per token."""
    if is_jagged_on_device(mask) and not tensor.is_nested and tensor.numel() <= len(tensor):
        return None
    if is_jagged_on_device(tensor) or is_jagged_on_device(mask):
        tensor, mask = end_to_end(tensor), end_to_end(mask)
    if (values := per_token(tensor)) is None:
        return None
    is_per_token = tensor.ndim > 1 and values.widths.max() > 1
    marks = per_token(mask)
    if is_per_token or (marks and np.array_equal(marks.widths, values.widths)):
        return values.whole(), require_alike("mask", marks, "the field", values).whole()
    return None


def _leaves(source: Any, prefix: str, parents: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    parents = (*parents, id(source))
    for field, value in fields_of(source) or ():
        path = "/".join(map(str, field)) if isinstance(field, tuple) else str(field)
        name = prefix + (path if path.isprintable() else printable(path))
        if isinstance(value, float | int | torch.Tensor):
            yield name, value
        elif is_non_tensor(value):
            yield name, value.tolist()
        elif fields_of(value) is None:
            yield name, value
        elif id(value) not in parents:
            yield from _leaves(value, f"{name}/", parents)


def fields_of(source: Any) -> Iterable[tuple[Any, Any]] | None:
    """The ``(name, value)`` pairs of a container, or ``None`` for anything else."""
    if is_tensorclass(source):
        source = source._tensordict
    if isinstance(source, LazyStackedTensorDict):
        keys = dict.fromkeys(key for part in source.tensordicts for key, _ in part.items())
        return ((key, _stacked_field(source, key)) for key in keys)
    if isinstance(source, Mapping) or is_tensor_collection(source):
        return source.items()  # type: ignore[no-any-return]
    if isinstance(source, tuple) and hasattr(source, "_fields"):
        return zip(source._fields, source, strict=True)
    # Models, functions and constants hold settings, not results.
    if callable(source) or isinstance(source, torch.Tensor | np.ndarray | ModuleType | Enum):
        return None
    if dataclasses.is_dataclass(source):
        names = [field.name for field in dataclasses.fields(source)]
    else:
        slots = (getattr(base, "__slots__", ()) for base in type(source).__mro__)
        names = [*getattr(source, "__dict__", ()), *(name for group in slots for name in group)]
    return [(name, getattr(source, name, None)) for name in names if name[0] != "_"] or None


def _stacked_field(stack: LazyStackedTensorDict, key: str) -> Any:
    # A plain get raises where the parts differ in length, and skips what only some of them have.
    parts = [value for part in stack.tensordicts if (value := part.get(key, None)) is not None]
    if not all(isinstance(part, torch.Tensor) for part in parts):
        return lazy_stack(parts) if all(map(is_tensor_collection, parts)) else None
    if len({part.shape for part in parts}) == 1:
        return torch.stack(parts, min(stack.stack_dim, parts[0].ndim))
    return torch.nested.nested_tensor([p.detach().reshape(-1) for p in parts], layout=torch.jagged)
