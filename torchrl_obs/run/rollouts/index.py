"""Answer one question after another about a run's rollouts, also while it grows."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.rollouts import columns
from torchrl_obs.run.rollouts.blocks import Block, Blocks
from torchrl_obs.run.rollouts.groups import mean_and_spread
from torchrl_obs.run.rollouts.search import (
    Counts,
    Place,
    Query,
    counted,
    fetch,
    matching,
    place_of,
    rank,
)
from torchrl_obs.run.run import Run
from torchrl_obs.run.strict_json import to_objects
from torchrl_obs.signals import COMPONENT_PREFIX

# A row of ``Run.samples()``, with ``number``: its place among those of its step, from 1.
Rollout = dict[str, Any]

_MEASURES = ("reward_total", "advantage", "completion_len")
_STEPS_KEPT = 4
_THREADS = min(8, os.cpu_count() or 1)


class RolloutIndex:
    """Keeps the numbers of all rollouts in memory, and no text. Any thread may use it.

    Args:
        version: As for :class:`Blocks`.
    """

    def __init__(self, run: Run, version: Callable[[], object] = object) -> None:
        self._all = Blocks(run, "samples", version=version)
        self._at = lru_cache(_STEPS_KEPT)(partial(Blocks, run, "samples", version=version))

    def blocks(self, step: int | None = None) -> list[Block]:
        """Of the whole run, or of one step, which is quick before anything else has been read."""
        return (self._all if step is None else self._at(step)).current()

    def count(self) -> int:
        """From the files' footers."""
        return sum(block.remembered("count", partial(_count, block)) for block in self.blocks())

    def measures(self) -> list[str]:
        """What there is to rank by, judging by the first and the last part of each block."""
        found = (block.remembered("measures", partial(_measures, block)) for block in self.blocks())
        names = {name for some in found for name in some}
        return [name for name in _MEASURES if name in names] + sorted(names - {*_MEASURES})

    def steps(self) -> np.ndarray:
        """Every step that has rollouts, in order."""
        return columns.all_steps(self.blocks())

    def find(self, query: Query, limit: int, skip: int = 0) -> tuple[list[Rollout], Counts]:
        blocks = self._searched(query)
        places, counts = rank(blocks, query, limit, skip)
        return _rollouts(blocks, places), counts

    def matches(self, query: Query) -> int:
        return sum(counted(block, query).matched for block in self._searched(query))

    def numbered(self, step: int, numbers: Iterable[int]) -> list[Rollout]:
        """Those of a step's rollouts that have these numbers."""
        blocks, places = self.blocks(step), []
        for number in numbers:
            position = number - 1
            for index, block in enumerate(blocks):
                starts = columns.part_starts(block)
                if 0 <= position < starts[-1]:
                    places.append(place_of(index, position, block.parts, starts))
                position -= starts[-1]
        return _rollouts(blocks, places)

    def rewarded_with_nan(self, step: int, limit: int) -> list[Rollout]:
        numbers = map(columns.numbers, self.blocks(step))
        is_nan = [some["has_reward"] & np.isnan(some["reward_total"]) for some in numbers]
        return self.numbered(step, (np.flatnonzero(np.hstack([[], *is_nan]))[:limit] + 1).tolist())

    def reward_by_step(self, query: Query) -> tuple[Series, np.ndarray]:
        """The mean reward of the matching rollouts at each step, and its standard deviation."""
        steps, rewards = [np.empty(0, np.int64)], [np.empty(0)]
        for block in self._searched(query):
            found = columns.numbers(block)[matching(block, query)[0]]
            steps.append(found["step"][found["has_reward"]])
            rewards.append(found["reward_total"][found["has_reward"]])
        distinct, member_of = np.unique(np.concatenate(steps), return_inverse=True)
        means, spreads = mean_and_spread(np.concatenate(rewards), member_of, len(distinct))
        return Series(distinct, means), spreads

    def _searched(self, query: Query) -> list[Block]:
        low, high = query.steps
        blocks = self.blocks(int(low) if low == high else None)
        if query.text and len(blocks) > 1:  # Arrow reads and matches text without the GIL.
            with ThreadPoolExecutor(_THREADS) as pool:
                list(pool.map(partial(counted, query=query), blocks))
        return blocks


def _rollouts(blocks: list[Block], places: list[Place]) -> list[Rollout]:
    spans = list(map(columns.distinct_steps, blocks))

    def number(place: Place, step: int) -> int:
        earlier = [columns.numbers(blocks[place.block])[: place.position]]
        for block, steps in zip(blocks[: place.block], spans, strict=False):
            if len(steps) and steps[0] <= step <= steps[-1]:
                earlier.append(columns.numbers(block))
        return 1 + sum(int(np.count_nonzero(numbers["step"] == step)) for numbers in earlier)

    return [
        rollout | {"number": number(place, rollout["step"])}
        for place, table in zip(places, fetch(places), strict=True)
        for rollout in to_objects(table, "samples")
    ]


def _count(block: Block) -> int:
    return sum(part.count() for part in block.parts)


def _measures(block: Block) -> set[str]:
    names: set[str] = set()
    filled = [part for part in block.parts if part.count()]
    for part in filled[:1] + filled[1:][-1:]:
        table = part.read([*_MEASURES, "reward_components"])
        names.update(name for name in _MEASURES if table[name].null_count < len(table))
        for chunk in table["reward_components"].chunks:
            names.update(COMPONENT_PREFIX + k for k in pc.unique(chunk.keys).to_pylist())
    return names
