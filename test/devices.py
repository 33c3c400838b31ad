"""Count the times that code waits for a GPU, with a real one or without."""

import warnings
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda", 0)
_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"}
_SIZED_BY_VALUES = {"nonzero", "masked_select", "unique", "bincount", "repeat_interleave", "equal"}


class PretendGPU(TorchFunctionMode):
    """CPU tensors that claim to be on CUDA, and the operations on them that would synchronise."""

    def __init__(self):
        super().__init__()
        self.waits, self._storages = [], {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        there = [tensor for tensor in tensors if self._is_there(tensor)]
        if name == "__get__" and there:
            pretended = {"device": CUDA, "is_cpu": False, "is_cuda": True}
            if (attribute := function.__self__.__name__) in pretended:
                return pretended[attribute]

        named = [kwargs.get("device"), *(args[1:2] if name == "to" else ())]
        target = next(
            (torch.device(d).type for d in named if isinstance(d, str | torch.device)), None
        )
        target = "cpu" if name == "cpu" else target
        if target == "cuda":
            args, kwargs = tree_map(lambda v: "cpu" if _names_cuda(v) else v, (args, kwargs))
        copies = name in ("to", "cpu", "as_tensor", "tensor") and target is not None
        copies = copies and (target == "cuda") != bool(there)
        by_mask = name == "__getitem__" and any(t.dtype == torch.bool for t in tensors[1:])
        unbinds = name == "unbind" and args[0].layout is torch.jagged
        reads = there and (name in _READS | _SIZED_BY_VALUES or by_mask or unbinds)
        if reads or (copies and not (target == "cuda" and kwargs.get("non_blocking"))):
            self.waits.append(name)
        elif (
            there
            and name != "__getitem__"
            and any(t.ndim and not self._is_there(t) for t in tensors)
        ):
            raise RuntimeError(f"{name} got tensors of two devices")

        result = function(*args, **kwargs)
        result = result.clone() if copies else result
        if target == "cuda" or (there and target is None):
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor):
                    self._mark(tensor)
        return result

    def _mark(self, tensor):
        storage = _storage(tensor)
        self._storages[storage._cdata] = storage  # Kept, so that no other gets its address.

    def _is_there(self, tensor):
        return _storage(tensor)._cdata in self._storages


def _names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _storage(tensor):
    return (tensor._values if tensor.layout is torch.jagged else tensor).untyped_storage()


class Device:
    """Use it in a ``with`` block, in which tensors can be moved ``to("cuda")``."""

    def __init__(self, is_real):
        self._pretence = None if is_real else PretendGPU()

    def __enter__(self):
        if self._pretence:
            self._pretence.__enter__()
        return self

    def __exit__(self, *exception):
        if self._pretence:
            self._pretence.__exit__(*exception)

    @contextmanager
    def waits(self):
        """A list that, after the block, has an item for each synchronisation in it."""
        found = []
        if self._pretence:
            self._pretence.waits = found
            yield found
            self._pretence.waits = []
            return
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield found
            finally:
                torch.cuda.set_sync_debug_mode("default")
        found += [f"{w.filename}:{w.lineno}" for w in caught if "called a synchr" in str(w.message)]
