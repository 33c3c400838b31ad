"""Find the numbers in a loss output or a dict of metrics by iterating it."""

import dataclasses
import numbers
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, is_tensor_collection, is_tensorclass
from tensordict.utils import is_non_tensor

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.tensors import Metrics, as_tensor, to_host
from torchrl_obs.text import printable

_CURE = "Pass a number or a real-valued tensor."


def loss_metrics(loss: Any, mask: Any, guard: Guard) -> Metrics:
    """``training/<field>`` for each numeric field, or ``training/loss`` for a bare value."""
    fields = {"loss": loss} if fields_of(loss) is None else loss
    mask = None if mask is None else as_tensor(mask)
    metrics = numeric_fields(fields, "training/", guard, mask=mask, skip_others=True)
    if (
        not metrics
        and loss is not None
        and not any(_is_numeric_array(value) for _, value in _leaves(fields, "", ()))
    ):
        raise MetricError(
            f"The {type(loss).__name__} holds no numbers in named fields. Pass the output of a "
            "loss, a mapping of names to values, or a tensor."
        )
    return metrics


def numeric_fields(
    source: Any,
    prefix: str,
    guard: Guard,
    *,
    mask: torch.Tensor | None = None,
    skip_others: bool = False,
) -> Metrics:
    """One number for each numeric field of ``source``. Nested names join with ``/``.

    Args:
        source: Anything with fields.
        prefix: Goes before each name.
        guard: A field that fails costs only itself.
        mask: Tensors whose shape starts with this one's are averaged where it is true.
        skip_others: Pass over fields that are not numbers, instead of reporting them.
    """
    metrics: Metrics = {}
    on_device = {}
    for name, value in _leaves(source, prefix, parents=()):
        if type(value) in (float, int):
            metrics[name] = value
            continue
        with guard(name, _CURE):
            if isinstance(value, numbers.Real | np.bool_):
                metrics[name] = int(value) if isinstance(value, numbers.Integral) else float(value)
            elif _is_numeric_array(value):
                tensor = as_tensor(value)
                if tensor.is_cpu and tensor.numel() == 1 and not tensor.is_nested:
                    metrics[name] = float(tensor)
                elif tensor.numel():
                    on_device[name] = _total_and_count(tensor, mask)
            elif value is not None and not skip_others:
                raise MetricError(f"It is a {type(value).__name__}. {_CURE} Text goes to log_text.")
    if on_device:
        with guard(", ".join(on_device), _CURE, site=f"{prefix}* on a device"):
            for name, (total, count) in to_host(on_device).items():
                if count:
                    metrics[name] = float(total) / float(count)
    return metrics


def _is_numeric_array(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not value.is_complex()
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _total_and_count(tensor: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    if tensor.is_meta:
        raise MetricError("It is a meta tensor, which holds no value. Pass a real one.")
    if tensor.is_nested:
        tensor = torch.cat([row.reshape(-1) for row in tensor.unbind()])
    elif mask is not None and tensor.shape[: mask.ndim] == mask.shape:
        counted = mask.to(tensor.device).reshape(*mask.shape, -1) > 0
        tensor = tensor.reshape(*mask.shape, -1)
        total = torch.where(counted, tensor, 0).sum(dtype=torch.float64)
        return torch.stack([total, counted.sum() * tensor.shape[-1]])
    total = tensor.sum(dtype=torch.float64)
    return torch.stack([total, torch.full_like(total, tensor.numel())])


def _leaves(source: Any, prefix: str, parents: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    parents = (*parents, id(source))
    for field, value in fields_of(source) or ():
        path = "/".join(map(str, field)) if isinstance(field, tuple) else str(field)
        name = prefix + (path if path.isprintable() else printable(path))
        if isinstance(value, float | int | torch.Tensor):
            yield name, value
        elif is_non_tensor(value):
            yield name, value.data
        elif fields_of(value) is None:
            yield name, value
        elif id(value) not in parents:
            yield from _leaves(value, f"{name}/", parents)


def fields_of(source: Any) -> Iterable[tuple[Any, Any]] | None:
    """The ``(name, value)`` pairs of a container, or ``None`` for anything else."""
    if is_tensorclass(source):
        source = source._tensordict
    if isinstance(source, LazyStackedTensorDict):
        return ((key, _stacked_field(source, key)) for key in source.keys())  # noqa: SIM118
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
    # A plain get raises where the stacked tensors differ in length.
    parts = [part.get(key) for part in stack.tensordicts]
    if all(isinstance(part, torch.Tensor) for part in parts) and len({p.shape for p in parts}) > 1:
        return torch.cat([part.reshape(-1) for part in parts])
    return stack.get(key)
