"""Read a DTensor from its local part alone. Almost anything else on one is a collective."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import torch
from tensordict import TensorDict

from torchrl_obs.guard import MetricError

_SHARD = "shard"
_REDUCTIONS: dict[str, Any] = {"sum": np.sum, "avg": np.mean, "max": np.max, "min": np.min}


class Piece(msgspec.Struct):
    """One rank's part of a DTensor's mean.

    Attributes:
        whole: The lowest of the ranks whose pieces make up one value.
        shape: The sizes of the mesh dimensions over which the value is spread.
        place: This rank's index in that shape, flattened.
        rules: How each of those dimensions combines. A number is the order of a norm.
        total: The sum of the local elements.
        count: Their number.
    """

    whole: int
    shape: list[int]
    place: int
    rules: list[str | float]
    total: float = 0.0
    count: float = 0.0


def is_dtensor(value: Any) -> bool:
    # Importing the module takes long, and without it there can be none.
    return isinstance(value, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local_rows(tensor: Any) -> torch.Tensor:
    """The elements that this rank holds. Any other tensor is returned as it is."""
    if not is_dtensor(tensor):
        return tensor  # type: ignore[no-any-return]
    if any(tensor.placements[dim].is_partial() for dim in _spread_dims(tensor)):
        raise MetricError("It is a partial DTensor. Pass its full_tensor(), taken on all ranks.")
    return tensor.to_local()  # type: ignore[no-any-return]


def local_batch(data: Any) -> Any:
    """A dict or dense TensorDict with each DTensor in it replaced by its local rows."""
    if (example := find_dtensor(data)) is None:
        return data
    if example is data:
        return local_rows(data.detach())
    entries = {key: local_batch(value) for key, value in data.items()}
    if type(data) is TensorDict:
        return TensorDict(entries, example.to_local().shape[: data.ndim])
    return entries


def find_dtensor(data: Any) -> Any:
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return None
    if type(data) in (dict, TensorDict):
        return next((t for t in map(find_dtensor, data.values()) if t is not None), None)
    return data if is_dtensor(data) else None


def first_holder(data: Any) -> int | None:
    """For data in DTensors, the lowest rank that holds the same elements as this one."""
    if (tensor := find_dtensor(data)) is None or tensor.device_mesh.get_coordinate() is None:
        return None
    return _lowest_rank(tensor, {*range(tensor.device_mesh.ndim)} - {*_spread_dims(tensor)})


def splits_rows(tensor: Any) -> bool:
    """Whether the positions of one row lie on several ranks."""
    return is_dtensor(tensor) and tensor.to_local().shape[1:] != tensor.shape[1:]


def empty_piece(tensor: Any) -> Piece | None:
    """Where this rank's part of a DTensor belongs, or ``None`` if it holds the whole."""
    mesh, dims = tensor.device_mesh, _spread_dims(tensor)
    if not dims or mesh.get_coordinate() is None:
        return None
    rules = [_rule(tensor.placements[dim]) for dim in dims]
    linear = {_SHARD, "sum", "avg"} if tensor.numel() > 1 else {*rules}
    if not {*rules} <= linear:
        raise MetricError("Its ranks' parts do not add up. Pass its full_tensor().")
    shape = [mesh.size(dim) for dim in dims]
    place = np.ravel_multi_index([mesh.get_coordinate()[dim] for dim in dims], shape)
    return Piece(_lowest_rank(tensor, {*dims}), shape, int(place), rules)


def is_whole(pieces: Sequence[Piece]) -> bool:
    return len(pieces) == math.prod(pieces[0].shape)


def assemble(pieces: Sequence[Piece]) -> float | None:
    """The mean of the DTensor's elements, or ``None`` if the pieces at hand do not give it.

    >>> assemble([Piece(0, [2], 0, [2.0], 3.0, 1), Piece(0, [2], 1, [2.0], 4.0, 1)])  # A 2-norm.
    5.0
    """
    shape, rules = pieces[0].shape, pieces[0].rules
    if not is_whole(pieces) and {*rules} != {_SHARD}:
        return None
    totals, counts = np.zeros((2, *shape))
    for piece in pieces:
        totals.flat[piece.place], counts.flat[piece.place] = piece.total, piece.count
    with np.errstate(all="ignore"):
        for rule in rules:
            counts = counts.sum(0) if rule == _SHARD else counts[0]
            if isinstance(rule, str):
                totals = _REDUCTIONS.get(rule, np.sum)(totals, 0)
            else:
                totals = (totals**rule).sum(0) ** (1 / rule)
    return float(totals / counts) if counts else None


def pieces_by_whole(parts: Sequence[Mapping[str, Piece]]) -> dict[tuple[str, int], list[Piece]]:
    wholes: dict[tuple[str, int], list[Piece]] = {}
    for pieces in parts:
        for name, piece in pieces.items():
            wholes.setdefault((name, piece.whole), []).append(piece)
    return wholes


def _spread_dims(tensor: Any) -> list[int]:
    placements = enumerate(tensor.placements)
    return [
        dim for dim, p in placements if not p.is_replicate() and tensor.device_mesh.size(dim) > 1
    ]


def _lowest_rank(tensor: Any, along: set[int]) -> int:
    coordinate = enumerate(tensor.device_mesh.get_coordinate())
    index = tuple(slice(None) if dim in along else place for dim, place in coordinate)
    return int(tensor.device_mesh.mesh[index].min())


def _rule(placement: Any) -> str | float:
    if not placement.is_partial():
        return _SHARD
    order = getattr(placement, "norm_type", None)
    if order is not None:
        return {math.inf: "max", -math.inf: "min", 0: "sum"}.get(float(order), float(order))
    if placement.reduce_op not in _REDUCTIONS:
        raise MetricError(f"It is a DTensor of {placement}. Pass its full_tensor().")
    return str(placement.reduce_op)
