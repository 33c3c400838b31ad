"""Number the layers of one step, role and rank, which the dumps do not name.

The multiplications of a layer share their loads, so a layer shows as a run of equal vectors. Loads
that come again are the same layer's, but for two cases in which they must be another's.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

GMM_PER_LAYER = 3
TRAINING_ROLE = "actor_update"


def number_layers(
    loads: Sequence[Hashable], has_backward: bool, gmm_per_layer: int = GMM_PER_LAYER
) -> list[int]:
    """The layer of each stage. The list ends where the backward pass begins.

    Args:
        loads: For each stage in order, something that is equal where the loads are.

    >>> number_layers("aaabbbbbbaaa", has_backward=True)
    [0, 0, 0, 1, 1, 1]
    >>> number_layers("aaaaaabbb", has_backward=False)
    [0, 0, 0, 1, 1, 1, 2, 2, 2]
    """
    runs = list(_runs(loads, has_backward, gmm_per_layer))
    numbers = _numbers([load for load, _ in runs])
    return [n for n, (_, length) in zip(numbers, runs, strict=True) for _ in range(length)]


def _runs(
    loads: Sequence[Hashable], has_backward: bool, size: int
) -> Iterator[tuple[Hashable, int]]:
    """The loads of each layer, and how many stages in a row have them.

    A backward pass starts with the last layer's loads, and so lengthens their run. Neighbours with
    equal loads do too. But they add whole layers, and what follows them has not been seen.
    """
    runs = [(load, len(list(same))) for load, same in groupby(loads)]
    shows_size = len(runs) == 1 or any(length == size for _, length in runs)
    seen = set()
    for at, (load, length) in enumerate(runs, 1):
        seen.add(load)
        goes_on = runs[at][0] not in seen if at < len(runs) else not has_backward
        if shows_size and goes_on and length % size == 0:
            yield from [(load, size)] * (length // size)
        elif has_backward and length > size:
            yield load, size
            return
        else:
            yield load, length


def _numbers(loads: list[Hashable]) -> Iterator[int]:
    """In a pass that goes on to new loads, a lone repeat is another layer with equal loads."""
    layers: list[Hashable] = []
    known: dict[Hashable, int] = {}
    number, was_new = -1, False
    for at, load in enumerate(loads):
        goes_on = any(following not in known for following in loads[at + 1 : at + 2])
        if layers[number + 1 : number + 2] == [load]:  # A pass that is repeated.
            number, was_new = number + 1, False
        elif load not in known or (was_new and (goes_on or load == layers[-1])):
            number, was_new = len(layers), True
            known.setdefault(load, number)
            layers.append(load)
        else:
            number, was_new = known[load], False
        yield number
