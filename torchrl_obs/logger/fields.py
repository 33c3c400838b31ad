"""Find the numbers in a loss output or a dict of metrics by iterating it."""

import dataclasses
import numbers
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, is_tensor_collection, is_tensorclass, lazy_stack
from tensordict.utils import is_non_tensor

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.batch.column import per_token, require_alike
from torchrl_obs.logger.tensors import Metrics, as_tensor, to_host
from torchrl_obs.text import printable

_CURE = "Pass a number or a real-valued tensor."


def loss_metrics(loss: Any, mask: Any, guard: Guard) -> Metrics:
    """``training/<field>`` for each numeric field, or ``training/loss`` for a bare value."""
    fields = {"loss": loss} if fields_of(loss) is None else loss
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
    mask: Any = None,
    skip_others: bool = False,
) -> Metrics:
    """One number for each numeric field of ``source``. Nested names join with ``/``.

    Args:
        source: Anything with fields.
        prefix: Goes before each name.
        guard: A field that fails costs only itself.
        mask: Fields that are per token are averaged where it is true.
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


def _total_and_count(tensor: torch.Tensor, mask: Any) -> torch.Tensor:
    if tensor.is_meta:
        raise MetricError("It is a meta tensor, which holds no value. Pass a real one.")
    if mask is not None and (values := per_token(tensor)):
        is_per_token = tensor.ndim > 1 and values.widths.max() > 1
        marks = per_token(mask)
        if is_per_token or (marks and np.array_equal(marks.widths, values.widths)):
            counted = (
                require_alike("mask", marks, "the field", values).whole().to(tensor.device) > 0
            )
            total = torch.where(counted, values.whole(), 0).sum(dtype=torch.float64)
            return torch.stack([total, counted.sum()])
    if tensor.is_nested:
        tensor = torch.cat([row.reshape(-1) for row in tensor.unbind()])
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
