"""Choose the rollouts whose text is kept."""

import dataclasses
import math
import random
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

from torchrl_obs.recording.records import Sample

_REMEMBERED_STEPS = 1024


@dataclasses.dataclass
class _Spent:
    rollouts: int = 0
    best: float = -math.inf
    worst: float = math.inf


class TextBudget:
    """Keeps whole groups: those with the best and the worst rollout, then a fair sample.

    The sample fills ``limit`` rollouts a step. A step may arrive in several calls, so each call's
    best and worst groups may fill twice that, and those that beat all before them three times. A
    group larger than ``limit`` is split up.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._spent: OrderedDict[int, _Spent] = OrderedDict()

    def choose(self, step: int, samples: Sequence[Sample]) -> set[int]:
        """The indices of the samples to keep the text of."""
        if self._limit is None:
            return set(range(len(samples)))
        spent = self._spent.setdefault(step, _Spent())
        if len(self._spent) > _REMEMBERED_STEPS:
            self._spent.popitem(last=False)

        groups = self._groups(samples, self._limit)
        # Its own generator, which leaves the training run's random numbers alone.
        random.Random(f"{step} {spent.rollouts}").shuffle(groups)
        extremes = _extremes(groups, samples, spent)
        candidates = [
            (group, (3 if is_record else 2) * self._limit) for group, is_record in extremes
        ]
        chosen: set[int] = set()
        for group, allowance in candidates + [(group, self._limit) for group in groups]:
            if group[0] not in chosen and spent.rollouts + len(group) <= allowance:
                chosen.update(group)
                spent.rollouts += len(group)
        return chosen

    @staticmethod
    def _groups(samples: Sequence[Sample], limit: int) -> list[list[int]]:
        members: defaultdict[Any, list[int]] = defaultdict(list)
        for index, sample in enumerate(samples):
            members[sample.group_id or sample.prompt_id or index].append(index)
        return [
            part
            for group in members.values()
            for part in ([group] if len(group) <= limit else [[index] for index in group])
        ]


def _extremes(
    groups: list[list[int]], samples: Sequence[Sample], spent: _Spent
) -> list[tuple[list[int], bool]]:
    """The best and the worst group, and whether each beats all that came before at its step."""
    ranked = []
    for group in groups:
        rewards = [r for i in group if (r := samples[i].reward_total) is not None and r == r]
        if rewards:
            ranked.append((max(rewards), min(rewards), sum(rewards) / len(rewards), group))
    if not ranked:
        return []
    best, *_, best_group = max(ranked, key=lambda entry: (entry[0], entry[2]))
    _, worst, _, worst_group = min(ranked, key=lambda entry: (entry[1], entry[2]))
    extremes = [(best_group, best > spent.best), (worst_group, worst < spent.worst)]
    spent.best, spent.worst = max(best, spent.best), min(worst, spent.worst)
    return extremes
