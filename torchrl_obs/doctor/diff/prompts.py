"""The prompts on which two runs earn the most different rewards."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from torchrl_obs.run.run import Run
from torchrl_obs.run.storage.parts import Part

_TABLES_AT_ONCE = 64


def prompt_gaps(a: Run, b: Run, limit: int) -> list[dict[str, Any]] | None:
    """The widest gap in mean reward first. ``None`` if no prompt has a reward in both runs."""
    parts = [run.parts("samples", (None, _last_shared_step(a, b))) for run in (a, b)]
    ours, theirs = (_means(found, side) for found, side in zip(parts, "ab", strict=True))
    if ours is None or theirs is None:
        return None
    both = ours.join(theirs, "prompt_id", join_type="inner", use_threads=False)
    if not len(both):
        return None
    gap = pc.abs(pc.subtract(both["b"], both["a"]))
    both = both.append_column("gap", gap).filter(pc.greater(gap, 1e-9))
    rows = both.sort_by([("gap", "descending"), ("prompt_id", "ascending")])[:limit]
    texts = _texts([*parts[0], *parts[1]], set(rows["prompt_id"].to_pylist()))
    return [{**row, "prompt_text": texts.get(row["prompt_id"])} for row in rows.to_pylist()]


def _last_shared_step(*runs: Run) -> int | None:
    """Beyond it, the longer run would lead on every prompt."""
    ends = []
    for run in runs:
        steps = (
            writer.last_step() for attempt in run.attempts()[-1:] for writer in attempt.writers
        )
        ends.append(max((step for step in steps if step is not None), default=None))
    return min((end for end in ends if end is not None), default=None)


def _means(parts: list[Part], side: str) -> pa.Table | None:
    sums: list[pa.Table] = []
    for table in _in_batches(part.read(["prompt_id", "reward_total"]) for part in parts):
        table = table.filter(pc.is_finite(table["reward_total"])).drop_null()
        if len(table):
            sums.append(_by_prompt(table, ("reward_total", "sum"), ("reward_total", "count")))
        # By doubling, or a run whose prompts never recur would take quadratic time.
        if len(sums) > 1 and sum(map(len, sums)) > 2 * len(sums[0]):
            sums = [_added(sums)]
    if not sums:
        return None
    prompts, total, count = _added(sums).columns
    names = ["prompt_id", side, f"rollouts_{side}"]
    return pa.table([prompts, pc.divide(total, count), count], names)


def _in_batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Grouping one small table costs nearly as much as grouping many."""
    remaining = iter(tables)
    while batch := list(islice(remaining, _TABLES_AT_ONCE)):
        yield pa.concat_tables(batch).combine_chunks()


def _added(sums: list[pa.Table]) -> pa.Table:
    return _by_prompt(pa.concat_tables(sums), ("total", "sum"), ("count", "sum"))


def _by_prompt(table: pa.Table, total: tuple[str, str], count: tuple[str, str]) -> pa.Table:
    sums = table.group_by("prompt_id", use_threads=False).aggregate([total, count])
    return sums.rename_columns(["prompt_id", "total", "count"])


def _texts(parts: list[Part], wanted: set[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for part in parts:
        if not (missing := wanted - texts.keys()):
            break
        is_missing = pc.is_in(part.read(["prompt_id"])["prompt_id"], pa.array(missing))
        if pc.any(is_missing).as_py():
            table = part.read(["prompt_id", "prompt_text"]).filter(is_missing).drop_null()
            texts |= {row["prompt_id"]: row["prompt_text"] for row in table.to_pylist()}
    return texts
