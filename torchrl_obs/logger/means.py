"""Combine the numbers that several ranks have for one name."""

import math
from collections.abc import Sequence


def weighted_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    """Equal values come back exactly, and a NaN wins.

    >>> weighted_mean([0.25, 0.75], [12, 4])
    0.375
    """
    if all(value == values[0] for value in values[1:]):
        return values[0]
    return sum(v * weight for v, weight in zip(values, weights, strict=True)) / sum(weights)


def combine(name: str, values: Sequence[float]) -> float:
    """The extreme for a name that ends in ``min`` or ``max``, and else the mean.

    >>> combine("memory_max", [3, 5]), combine("lr", [3, 5])
    (5, 4.0)
    """
    for extreme in (min, max):
        if name.endswith((f"_{extreme.__name__}", f"/{extreme.__name__}")):
            return math.nan if any(map(math.isnan, values)) else extreme(values)
    return weighted_mean(values, [1] * len(values))
