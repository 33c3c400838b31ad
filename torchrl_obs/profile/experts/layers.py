"""Number the layers of one step, role and rank, which the dumps do not name.

The multiplications of a layer share their loads, so a layer shows as a run of equal vectors.
"""

import math
from collections.abc import Hashable, Sequence
from itertools import groupby

GMM_PER_LAYER = 3
TRAINING_ROLE = "actor_update"


def number_layers(
    loads: Sequence[Hashable], has_backward: bool, gmm_per_layer: int | None = None
) -> list[int]:
    """The layer of each stage. The list ends where the backward pass begins.

    Args:
        loads: For each stage in order, something that is equal where the loads are.
        gmm_per_layer: By default what all runs are a multiple of, or else 3.

    >>> number_layers("aabbbbcc", has_backward=False)
    [0, 0, 1, 1, 2, 2, 3, 3]
    >>> number_layers("aaabbbbbbaaa", has_backward=True)
    [0, 0, 0, 1, 1, 1]
    """
    runs = [(load, len(list(same))) for load, same in groupby(loads)]
    common = math.gcd(*(length for _, length in runs))
    size = gmm_per_layer or (common if common > 1 and len(runs) > 1 else GMM_PER_LAYER)
    if has_backward:
        runs = _forward(runs, gmm_per_layer or max(size, GMM_PER_LAYER))
    pieces = [(load, min(size, left)) for load, length in runs for left in range(length, 0, -size)]
    numbers = _numbers([load for load, _ in pieces])
    return [n for n, (_, length) in zip(numbers, pieces, strict=True) for _ in range(length)]


def _forward(runs: list[tuple[Hashable, int]], size: int) -> list[tuple[Hashable, int]]:
    """The backward pass starts with the last layer's loads, and so lengthens their run.

    Neighbours with equal loads lengthen a run too. But they add whole layers, and new loads follow
    them, where a backward pass goes on to loads that were seen.
    """
    seen = set()
    for at, (load, length) in enumerate(runs):
        seen.add(load)
        goes_on = length % size == 0 and at + 1 < len(runs) and runs[at + 1][0] not in seen
        if length > size and not goes_on:
            return [*runs[:at], (load, size)]
    return runs


def _numbers(loads: list[Hashable]) -> list[int]:
    """Loads that come again keep their layer only if a neighbour comes again with them.

    That is a pass which is repeated. Alone, they are another layer with equal loads.
    """
    layers: list[Hashable] = []
    first: dict[Hashable, int] = {}
    numbers: list[int] = []

    def is_layer(at: int, number: int) -> bool:
        return at < len(loads) and 0 <= number < len(layers) and loads[at] == layers[number]

    direction = 0
    for at, load in enumerate(loads):
        if direction and is_layer(at, numbers[-1] + direction):
            numbers.append(numbers[-1] + direction)
            continue
        known = first.setdefault(load, len(layers))
        can_repeat = known < len(layers) and loads[at + 1 : at + 2] != [load]
        direction = next(
            (way for way in (1, -1) if can_repeat and is_layer(at + 1, known + way)), 0
        )
        numbers.append(known if direction else len(layers))
        if not direction:
            layers.append(load)
    return numbers
