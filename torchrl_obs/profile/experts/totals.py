"""Tell running totals from counts.

Totals never fall, and counts are in rising order only by chance. The dumps of one role are weighed
together, since they mostly come through one interface.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

# The chances below which rising order is taken for no accident: that of all the dumps of a role,
# and that of one dump among others that are counts.
_UNLIKELY = 0.05
_OUT_OF_THE_QUESTION = 1e-9


def running_totals(
    vectors: list[np.ndarray], more_evidence: Callable[[], Iterable[np.ndarray]] = tuple
) -> tuple[list[bool], str]:
    """Which of a role's vectors are running totals, and a phrase that says so and why.

    Args:
        more_evidence: Other vectors of the role. They are asked for if these leave doubt.

    >>> running_totals([np.array([1, 2, 3, 4]), np.array([2, 7, 0, 1])])
    ([False, False], 'token counts, since totals would never fall')
    >>> running_totals([np.array([1, 2, 10]), np.array([2, 9, 10])])
    ([True, True], 'running totals, since none falls and all end in the same total')
    """
    keys = [vector.tobytes() for vector in vectors]
    distinct = dict(zip(keys, vectors, strict=True))
    chances = {key: _chance_of_order(vector) for key, vector in distinct.items()}
    if None not in chances.values() and _joint(chances) > _OUT_OF_THE_QUESTION:
        distinct |= {vector.tobytes(): vector for vector in more_evidence()}
        chances = {key: _chance_of_order(vector) for key, vector in distinct.items()}
    if None not in chances.values():
        are_totals, reason = _weigh_rising(list(distinct.values()), _joint(chances))
        return [are_totals] * len(keys), reason
    tokens = {distinct[key].sum() for key, chance in chances.items() if chance is None}
    totals = {
        key
        for key, chance in chances.items()
        if chance is not None and chance < _OUT_OF_THE_QUESTION
        if distinct[key].sum() not in tokens
    }
    choice = [key in totals for key in keys]
    if any(choice):
        return choice, f"token counts, but {sum(choice):,} that only rise as running totals"
    return choice, "token counts, since totals would never fall"


def _weigh_rising(vectors: list[np.ndarray], chance: float) -> tuple[bool, str]:
    # The layers of a step often share out the same tokens, whose number is the sum or the last.
    sums, lasts = {vector.sum() for vector in vectors}, {vector[-1] for vector in vectors}
    if len(lasts) == 1 < len(sums):
        return True, "running totals, since none falls and all end in the same total"
    if len(sums) == 1 < len(lasts) and chance > _OUT_OF_THE_QUESTION:
        return False, "token counts, since all have the same sum"
    if chance < _UNLIKELY:
        return True, "running totals, since none falls"
    return False, "token counts, though they could be running totals"


def _chance_of_order(vector: np.ndarray) -> float | None:
    """That these values rise if they are shuffled. ``None`` if they do not rise as they are."""
    if (vector[1:] < vector[:-1]).any():
        return None
    ties = np.unique(vector, return_counts=True)[1]
    orders = math.lgamma(len(vector) + 1) - sum(map(math.lgamma, (ties[ties > 1] + 1).tolist()))
    return math.exp(-orders)


def _joint(chances: dict[bytes, float | None]) -> float:
    return math.prod(chance or 0.0 for chance in chances.values())
