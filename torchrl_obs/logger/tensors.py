"""Move reduced values from wherever they were computed to Python."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchrl_obs.logger.dtensor import local_rows

Floats = NDArray[np.float64]
Metrics = dict[str, float]


def as_tensor(value: Any) -> torch.Tensor:
    """A plain tensor outside any graph, on a device that has float64."""
    if isinstance(value, torch.Tensor):
        tensor = value.detach() if value.requires_grad else value
        tensor = tensor if type(tensor) is torch.Tensor else local_rows(tensor)
        return tensor.cpu() if tensor.is_mps else tensor
    array = np.asarray(value)
    if array.dtype.kind in "US":
        raise TypeError(f"expected numbers, got the text {value!r}")
    return torch.from_numpy(array.astype(np.float64))  # None becomes NaN.


def to_device(values: Any, device: torch.device) -> torch.Tensor:
    """A blocking copy to a GPU would wait for all its queued work."""
    tensor = values if isinstance(values, torch.Tensor) else torch.from_numpy(values)
    return tensor.to(device, non_blocking=device.type != "cpu")


def is_jagged_on_device(value: Any) -> bool:
    """Whether even the lengths of its rows are on a device."""
    return isinstance(value, torch.Tensor) and value.layout is torch.jagged and not value.is_cpu


class _Unread(threading.local):
    def __init__(self) -> None:
        self.copies: weakref.WeakSet[HostCopy] = weakref.WeakSet()


_unread = _Unread()


class HostCopy:
    """Tensors on their way to the host.

    The first copy that is read takes all of this thread's unread ones along, in one transfer per
    device. So a logging call that makes its copies before it reads any synchronises once.
    """

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = list(tensors)
        self._on_host = all(tensor.is_cpu for tensor in tensors)
        if not self._on_host:
            _unread.copies.add(self)

    def read(self) -> list[torch.Tensor]:
        if not self._on_host:
            copies = list({self, *_unread.copies})
            _unread.copies.clear()
            moved = iter(_transfer([tensor for copy in copies for tensor in copy._tensors]))
            for copy in copies:
                copy._tensors, copy._on_host = [next(moved) for _ in copy._tensors], True
        return self._tensors


class HostFloats:
    """A :class:`HostCopy` that is read as flat float64 arrays, by name."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self._names, self._copy = list(tensors), HostCopy(list(tensors.values()))

    def read(self) -> dict[str, Floats]:
        pairs = zip(self._names, self._copy.read(), strict=True)
        return {name: tensor.double().numpy(force=True).flatten() for name, tensor in pairs}


def _transfer(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Pack each device's tensors as bytes, which keeps 64-bit ids exact, and unpack on the host."""
    moved = list(tensors)
    places: defaultdict[Any, defaultdict[torch.dtype, list[int]]]
    places = defaultdict(lambda: defaultdict(list))
    for index, tensor in enumerate(tensors):
        if not tensor.is_cpu:
            places[tensor.device][tensor.dtype].append(index)
    for by_dtype in places.values():
        dtypes = sorted(by_dtype, key=lambda dtype: -dtype.itemsize)  # So that each stays aligned.
        blocks = [torch.cat([tensors[i].reshape(-1) for i in by_dtype[d]]) for d in dtypes]
        packed = torch.cat([block.view(torch.uint8) for block in blocks]).cpu()
        for dtype, block in zip(dtypes, packed.split([b.nbytes for b in blocks]), strict=True):
            parts = block.view(dtype).split([tensors[i].numel() for i in by_dtype[dtype]])
            for index, part in zip(by_dtype[dtype], parts, strict=True):
                moved[index] = part.view(tensors[index].shape)
    return moved
