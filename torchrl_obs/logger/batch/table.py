"""Rollouts as plain columns, which can be sent to another process and joined with other ranks'."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from torchrl_obs.logger.tensors import Floats

Label = int | str | None


class RolloutTable(msgspec.Struct, kw_only=True):
    """The finished rollouts of a batch. Each array is of float64.

    Attributes:
        count: How many there are.
        unfinished: How many were not whole, if the batch's rows are turns.
        values: For each quantity, a number per rollout.
        turn_lengths: The response length of each of their turns.
        last_lengths: That of each rollout's last turn.
        tokens: All response tokens of the batch.
        group_ids: For each rollout, if they were read.
        prompt_ids: Likewise. They are equal where the prompts are.
        prompts_are_text: Whether those come from text, and not from tokens.
        shaped: A KL penalty was taken off the reward.
        repeats: A row was drawn twice.
        texts: A function from a rollout's index to its text, or the JSON of some rollouts' text by
            index, or ``None`` if the batch has no text.
    """

    count: int
    unfinished: int | None = None
    values: dict[str, np.ndarray] = {}
    turn_lengths: np.ndarray | None = None
    last_lengths: np.ndarray | None = None
    tokens: float | None = None
    group_ids: list[Label] | None = None
    prompt_ids: list[str | None] | None = None
    prompts_are_text: bool = False
    shaped: bool = False
    repeats: bool = False
    texts: Any = None

    def with_text(self) -> Sequence[int]:
        """The rollouts whose text is at hand."""
        return range(self.count) if callable(self.texts) else list(self.texts or ())

    def text(self, rollout: int) -> Any:
        return self.texts(rollout) if callable(self.texts) else json.loads(self.texts[rollout])


def joined(tables: Sequence[RolloutTable], group_size: int | None) -> RolloutTable:
    """One table, as if one process had held all these rollouts. What some lack is NaN there."""
    if len(tables) == 1:
        return tables[0]
    counts = [table.count for table in tables]
    starts = (np.cumsum(counts) - counts).tolist()
    prompt_ids = _labels([table.prompt_ids for table in tables], counts)
    group_ids = _labels([table.group_ids for table in tables], counts)
    if group_ids and (_prompts_differ(tables) or _counted_alike(tables, group_size)):
        pairs = zip(np.repeat(range(len(tables)), counts), group_ids, strict=True)
        group_ids = [None if group is None else f"{table}.{group}" for table, group in pairs]
    texts = [
        (t.texts, start) for t, start in zip(tables, starts, strict=True) if t.texts is not None
    ]
    turn_lengths = [table.turn_lengths for table in tables if table.turn_lengths is not None]
    return RolloutTable(
        count=sum(counts),
        unfinished=_total([table.unfinished for table in tables]),
        values={
            name: _numbers([table.values.get(name) for table in tables], counts)
            for name in dict.fromkeys(name for table in tables for name in table.values)
        },
        turn_lengths=np.concatenate(turn_lengths) if turn_lengths else None,
        last_lengths=_numbers([t.last_lengths for t in tables], counts) if turn_lengths else None,
        tokens=_total([table.tokens for table in tables]),
        group_ids=group_ids,
        prompt_ids=prompt_ids,
        shaped=any(table.shaped for table in tables),
        repeats=any(table.repeats for table in tables),
        texts={start + i: t for part, start in texts for i, t in part.items()} if texts else None,
    )


def _counted_alike(tables: Sequence[RolloutTable], group_size: int | None) -> bool:
    """Whether ranks number their groups each from the same start, so a whole one's id recurs."""
    ids = [table.group_ids for table in tables if table.group_ids]
    if group_size is None or len(ids) < 2 or len({labels[0] for labels in ids}) > 1:
        return False
    sizes = [Counter(labels) for labels in ids]
    totals = Counter(label for labels in ids for label in labels)
    return any(n == group_size < totals[label] for size in sizes for label, n in size.items())


def _prompts_differ(tables: Sequence[RolloutTable]) -> bool:
    """Whether an id stands for one prompt on each rank, but not for the same on all."""
    known = [table for table in tables if table.prompts_are_text]
    pairs = [set(zip(t.group_ids or (), t.prompt_ids or (), strict=False)) for t in known]
    return all(map(_one_prompt_per_id, pairs)) and not _one_prompt_per_id(set().union(*pairs))


def _one_prompt_per_id(pairs: set[tuple[Label, str | None]]) -> bool:
    return len(dict(pairs)) == len(pairs)


def _numbers(columns: list[Floats | None], counts: list[int]) -> Floats:
    pairs = zip(columns, counts, strict=True)
    return np.concatenate([np.full(n, np.nan) if column is None else column for column, n in pairs])


def _labels(columns: Sequence[list[Any] | None], counts: list[int]) -> list[Any] | None:
    if not any(columns):
        return None
    return [label for c, n in zip(columns, counts, strict=True) for label in c or [None] * n]


def _total(numbers: list[Any]) -> Any:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None
