"""The numbers in a file of ``torch.save``, ``np.save`` or a pickled array, without torch.

Nothing that a pickle names is imported or called. It is loaded as a description of calls, and the
array is built from that.
"""

import dataclasses
import io
import math
import operator
import pickle
import pickletools
import stat
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_obs.profile.experts.archive import Archive
from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.text import shorten

MAX_FILE_BYTES = 16 << 20
MAX_EXPERTS = 1 << 16

_MAX_OPCODES = 500  # A tensor takes about 40.
# These hash what they are given, which can take any time and overflow the stack.
_REFUSED = {"SETITEM", "SETITEMS", "DICT", "ADDITEMS", "FROZENSET"}
_REFUSED |= {"EXT1", "EXT2", "EXT4"}  # These bypass find_class, by a cache.
_STORAGES = {
    f"torch.{name}Storage": code
    for name, code in zip(
        ("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double"),
        ("u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"),
        strict=True,
    )
}
_DTYPES = {f"torch.{np.dtype(code)}": code for code in (*_STORAGES.values(), "u2", "u4", "u8")}
_TENSORS = {
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch_npu.utils.storage._rebuild_npu_tensor",
}
# A device without storage saves a copy on the host.
_COPIES = {f"torch._utils._rebuild_device_tensor_from_{kind}" for kind in ("cpu_tensor", "numpy")}
_ARRAYS = {f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")}
_BUFFERS = {f"numpy.{core}.numeric._frombuffer" for core in ("core", "_core")}
_PARTS = {
    *("collections.OrderedDict", "_codecs.encode", "__builtin__.bytes", "numpy.dtype"),
    *("numpy.ndarray", "torch.storage.UntypedStorage", "torch_npu.npu._format.Format"),
}
_ALLOWED = {*_STORAGES, *_DTYPES, *_TENSORS, *_COPIES, *_ARRAYS, *_BUFFERS, *_PARTS}


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class _Call:
    """Stands for a global of a pickle, and for the result of calling one."""

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None

    def __call__(self, *args: Any) -> "_Call":
        return _Call(self.name, args)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Describer(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> _Call:
        if (full := f"{module}.{name}") not in _ALLOWED:
            raise ProfileError(
                f"It names {shorten(full, 80)}, which is no part of a tensor of counts. "
                "Nothing in it was run."
            )
        return _Call(full)

    def persistent_load(self, storage: Any) -> Any:
        return storage


def read_payload(path: Path) -> np.ndarray:
    """The flattened values, as float64.

    Raises:
        ProfileError: The file holds anything else, or is damaged or past a limit.
    """
    if (status := path.stat()).st_size > MAX_FILE_BYTES:
        raise ProfileError(f"It is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for a dump.")
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for good.
        raise ProfileError("It is not a regular file.")
    with open(path, "rb", buffering=0) as file:
        data = file.read()
    try:
        if data.startswith(b"PK"):
            array = _from_archive(Archive(data))
        elif data.startswith(np.lib.format.MAGIC_PREFIX):
            array = _from_npy(io.BytesIO(data))
        elif data.startswith(pickle.PROTO):
            array = _from_call(_describe(data))
        else:
            raise ProfileError(
                "It is no file of torch.save or np.save." if data else "It is empty."
            )
    except ProfileError:
        raise
    except Exception as error:  # noqa: BLE001  Damaged zips and pickles raise errors of any type.
        raise ProfileError(f"It is damaged or cut short: {shorten(str(error), 120)}") from None
    return array.astype(np.float64).ravel()


def _from_archive(archive: Archive) -> np.ndarray:
    call = _describe(archive.read("data.pkl"))
    if call.name not in _TENSORS:
        return _from_call(call)
    (_, kind, key, *_), offset, shape, strides, *rest = call.args
    code = _STORAGES.get(kind.name) or _DTYPES[rest[2].name]
    is_big = "byteorder" in archive and archive.read("byteorder") == b"big"
    dtype = np.dtype("<>"[is_big] + code)
    _check_array(shape, dtype)
    steps = [operator.index(stride) * dtype.itemsize for stride in strides]
    storage = np.frombuffer(archive.read("data/" + key), dtype)[offset:]
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if min(offset, *strides, 0) < 0 or last >= len(storage):
        raise ProfileError("It is damaged: its tensor reaches outside the values that it holds.")
    return np.ndarray(shape, dtype, storage, strides=steps)


def _from_call(call: _Call) -> np.ndarray:
    if call.name in _ARRAYS:
        _, shape, described, is_fortran, data = call.state
    elif call.name in _BUFFERS:
        data, described, shape, order = call.args
        is_fortran = order == "F"
    else:
        raise ProfileError("It holds no tensor or array.")
    dtype = np.dtype("".join([described.state[1], described.args[0]]))
    _check_array(shape, dtype)
    if isinstance(data, _Call):  # Protocol 2 has no bytes.
        data = data.args[0].encode("latin-1")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")


def _from_npy(file: io.BytesIO) -> np.ndarray:
    formats = np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    shape, _, dtype = header(file)
    _check_array(shape, dtype)
    file.seek(0)
    return formats.read_array(file, allow_pickle=False)


@lru_cache(maxsize=4)  # The tensors of a dump have the same pickle.
def _describe(pickled: bytes) -> _Call:
    for count, (opcode, argument, _) in enumerate(pickletools.genops(pickled)):
        # The unpickler's memo is as long as its highest index.
        is_far = opcode.name.endswith("PUT") and argument > _MAX_OPCODES  # type: ignore[operator]
        if count > _MAX_OPCODES or is_far or opcode.name in _REFUSED:
            raise ProfileError("It holds more than one tensor or array. Nothing in it was run.")
    call = _Describer(io.BytesIO(pickled)).load()
    if not isinstance(call, _Call):
        raise ProfileError(
            "It holds no tensor or array in the zip format that torch.save writes by default."
        )
    return call.args[0] if call.name in _COPIES else call


def _check_array(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "iuf":
        raise ProfileError(f"Its values are of type {dtype.name}, so they are no counts.")
    if not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
        raise ProfileError("Its shape is damaged.")
    if not 0 < (count := math.prod(shape)) <= MAX_EXPERTS:
        raise ProfileError(f"It has {count:,} values, and 1 to {MAX_EXPERTS:,} are read.")
