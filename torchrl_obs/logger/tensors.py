"""Move reduced values from wherever they were computed to Python."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Metrics = dict[str, float]


def as_tensor(value: Any) -> torch.Tensor:
    """A tensor outside any graph, on a device that has float64."""
    if isinstance(value, torch.Tensor):
        tensor = value.detach() if value.requires_grad else value
        return tensor.cpu() if tensor.is_mps else tensor
    array = np.asarray(value)
    if array.dtype.kind in "US":
        raise TypeError(f"expected numbers, got the text {value!r}")
    return torch.from_numpy(array.astype(np.float64))  # None becomes NaN.


def to_host(tensors: Mapping[str, torch.Tensor]) -> dict[str, Floats]:
    """Copy tensors to flat float64 arrays, with one transfer per device."""
    names_by_device = defaultdict(list)
    for name, tensor in tensors.items():
        names_by_device[tensor.device].append(name)
    arrays = {}
    for names in names_by_device.values():
        packed = torch.cat([tensors[name].reshape(-1).double() for name in names]).numpy(force=True)
        start = 0
        for name in names:
            stop = start + tensors[name].numel()
            arrays[name], start = packed[start:stop], stop
    return {name: arrays[name] for name in tensors}
