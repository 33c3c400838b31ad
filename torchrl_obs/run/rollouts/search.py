"""Filter, rank and fetch rollouts in a run of any size, one block at a time."""

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from torchrl_obs.run.rollouts import columns
from torchrl_obs.run.rollouts.blocks import Block
from torchrl_obs.run.storage.parts import Part, schema_of
from torchrl_obs.run.storage.segments import EVERY_STEP, StepRange


@dataclasses.dataclass(frozen=True)
class Query:
    """Which rollouts, in which order. Among equals those with text come first, and NaN comes last.

    Attributes:
        by: The column to rank by, highest first, or ``reward/NAME`` for a component.
        ascending: Lowest first.
        text: Keep only rollouts whose text holds this, in any letter case.
        near: When ranking by step, put the steps nearest to this one first.
    """

    by: str = "step"
    ascending: bool = False
    text: str | None = None
    near: int | None = None
    steps: StepRange = EVERY_STEP
    min_reward: float | None = None
    max_reward: float | None = None
    truncated: bool | None = None
    group: str | None = None
    prompt: str | None = None


class Place(NamedTuple):
    """Where a rollout is: in which of the blocks and where in that, and so in which part."""

    block: int
    position: int
    part: Part
    row: int


class Counts(NamedTuple):
    """How many rollouts matched, how many their steps have, and of how many the text is gone."""

    matched: int
    searched: int
    text_left_out: int


class Found(NamedTuple):
    """The first rollouts in the order asked for, and the fields of :class:`Counts`."""

    rows: pa.Table
    matched: int
    searched: int
    text_left_out: int


def find_samples(
    parts: Iterable[Part],
    limit: int,
    by: str = "step",
    ascending: bool = False,
    text: str | None = None,
    near: int | None = None,
) -> Found:
    """The top ``limit`` rollouts of ``Run.parts("samples")``, with one part in memory at a time."""
    places, counts = rank((Block([p]) for p in parts), Query(by, ascending, text, near), limit)
    return Found(pa.concat_tables([schema_of("samples").empty_table(), *fetch(places)]), *counts)


def rank(
    blocks: Iterable[Block], query: Query, limit: int, skip: int = 0
) -> tuple[list[Place], Counts]:
    """The ``limit`` rollouts that follow the first ``skip``."""
    seen: list[tuple[Sequence[Part], list[int]]] = []
    # A column per candidate: its rank, whether it lacks text, its position, and in which block.
    candidates = [np.empty((4, 0))]
    totals, held, count = np.zeros(3, int), 0, skip + limit
    for block in blocks:
        best, counts = block.remembered((query, count), partial(_best, block, query, count))
        candidates.append(np.vstack([best, np.full(best.shape[1], len(seen))]))
        seen.append((block.parts, columns.part_starts(block)))
        totals += counts
        if (held := held + best.shape[1]) > 4 * count:
            joined = np.hstack(candidates)
            candidates, held = [joined[:, _first(joined[0], joined[1] > 0, count)]], count
    joined = np.hstack(candidates)
    chosen = joined[2:, np.lexsort([joined[1], joined[0]])[skip:count]].astype(int)
    places = [place_of(block, position, *seen[block]) for position, block in chosen.T.tolist()]
    return places, Counts(*totals.tolist())


def place_of(block: int, position: int, parts: Sequence[Part], starts: list[int]) -> Place:
    index = bisect.bisect_right(starts, position) - 1
    return Place(block, position, parts[index], position - starts[index])


def fetch(places: Sequence[Place]) -> list[pa.Table]:
    """A table of one row for each. It is empty where the part is damaged, which is reported."""
    by_part = defaultdict(list)
    for index, place in enumerate(places):
        by_part[id(place.part)].append(index)
    rows = {}
    for indices in by_part.values():
        table = places[indices[0]].part.read()
        if len(table):  # A copy, since a slice would keep the whole part in memory.
            table = table.take([places[index].row for index in indices])
        rows.update({index: table.slice(row, 1) for row, index in enumerate(indices)})
    return [rows[index] for index in range(len(places))]


def matching(block: Block, query: Query) -> tuple[np.ndarray, Counts]:
    """The positions of the rollouts that pass the query's filters."""
    numbers = columns.numbers(block)
    kept = np.ones(len(numbers), bool)
    if query.steps != EVERY_STEP:
        steps = columns.distinct_steps(block)
        if not len(steps) or not query.steps.overlaps(StepRange(steps[0], steps[-1])):
            return np.empty(0, np.intp), Counts(0, 0, 0)
        kept = (numbers["step"] >= query.steps.low) & (numbers["step"] <= query.steps.high)
    searched, left_out = np.count_nonzero(kept), np.count_nonzero(kept & numbers["text_left_out"])
    if query.min_reward is not None:
        kept &= numbers["reward_total"] >= query.min_reward
    if query.max_reward is not None:
        kept &= numbers["reward_total"] <= query.max_reward
    if query.truncated is not None:
        kept &= numbers["truncated"] == query.truncated
    if query.group is not None and kept.any():
        kept &= columns.has_label(block, "group", query.group)
    if query.prompt is not None and kept.any():
        kept &= columns.has_label(block, "prompt", query.prompt)
    if query.text and kept.any():
        kept &= columns.has_text(block, query.text)
    positions = np.flatnonzero(kept)
    return positions, Counts(len(positions), int(searched), int(left_out))


def counted(block: Block, query: Query) -> Counts:
    return block.remembered(query, lambda: matching(block, query)[1])


def _best(block: Block, query: Query, count: int) -> tuple[np.ndarray, Counts]:
    positions, counts = matching(block, query)
    if not counts.matched:
        return np.empty((3, 0)), counts
    ranks = columns.values(block, query.by)[positions].astype(np.float64, copy=False)
    if query.by == "step" and query.near is not None:
        ranks = -np.abs(ranks - query.near)
    ranks = ranks if query.ascending else -ranks
    lacks_text = columns.numbers(block)["text_left_out"][positions]
    best = _first(ranks, lacks_text, count)
    return np.array([ranks[best], lacks_text[best], positions[best]]), counts


def _first(ranks: np.ndarray, lacks_text: np.ndarray, count: int) -> np.ndarray:
    """The indices that a stable sort would put first, in rising order, found without sorting."""
    if len(ranks) <= count:
        return np.arange(len(ranks))
    last = np.partition(ranks, count - 1)[count - 1]
    tied = np.isnan(ranks) if np.isnan(last) else ranks == last
    better = ~tied if np.isnan(last) else ranks < last
    tiers = [np.flatnonzero(t)[:count] for t in (better, tied & ~lacks_text, tied & lacks_text)]
    return np.sort(np.concatenate(tiers)[:count])
