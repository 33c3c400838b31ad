"""Measures that take the rollouts themselves, from a sample whose size does not grow with a run."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from torchrl_obs.doctor.statistics import Curve, Values, correlation

if TYPE_CHECKING:
    from torchrl_obs.run.run import Run, Steps

COLUMNS = ("group_id", "prompt_id", "reward_total", "completion_len", "truncated")
TEXTS = ("prompt_text", "completion_text")

_MOST_PARTS, _MOST_STEPS, _ROLLOUTS_PER_STEP = 12, 60, 16
_TOKEN = re.compile(r"[A-Za-z0-9]+|\S")
# Loops run to the end of a response, so its tail shows them.
_TAIL_CHARACTERS, _GRAM = 800, 6
_FEWEST_ROLLOUTS = 30


def read_excerpt(run: "Run", steps: "Steps" = None) -> pa.Table:
    """Up to about a thousand rollouts in step order. Within a step, those with text come first."""
    parts = run.parts("samples", steps)
    tables = []
    chosen = _evenly(len(parts), _MOST_PARTS)
    for position in chosen:
        table = parts[position].read([*COLUMNS, *TEXTS, "text_left_out"])
        of_row, left_out = table["step"].to_numpy(), table["text_left_out"].to_numpy()
        distinct = np.unique(of_row)
        rows = []
        for step in distinct[_evenly(len(distinct), _MOST_STEPS // len(chosen))]:
            at_step = np.flatnonzero(of_row == step)
            rows += at_step[left_out[at_step].argsort(kind="stable")][:_ROLLOUTS_PER_STEP].tolist()
        if rows:
            tables.append(table.take(rows))
    return pa.concat_tables(tables).sort_by("step") if tables else pa.table({"step": []})


def finite_rewards(excerpt: pa.Table) -> Values:
    rewards = np.array(excerpt["reward_total"].to_pylist() if len(excerpt) else [], np.float64)
    return rewards[np.isfinite(rewards)]


def repetition(text: str) -> float:
    """The share of a text's word sequences that it has had before.

    >>> round(repetition("so on and " * 30), 1), repetition("No word of this sentence comes twice.")
    (1.0, 0.0)
    """
    tokens = _TOKEN.findall(text[-_TAIL_CHARACTERS:])
    grams = list(zip(*(tokens[shift:] for shift in range(_GRAM)), strict=False))
    return 1 - len(set(grams)) / len(grams) if grams else 0.0


def repetition_by_step(excerpt: pa.Table) -> Curve:
    texts = excerpt["completion_text"].to_pylist() if len(excerpt) else []
    has_text = [text is not None for text in texts]
    steps, position = np.unique(excerpt["step"].to_numpy()[has_text], return_inverse=True)
    shares = [repetition(text) for text in texts if text is not None]
    means = np.bincount(position, shares) / np.bincount(position)
    return Curve(steps.astype(np.int64), means, "repetition_frac")


def length_preference(excerpt: pa.Table, since: int) -> float | None:
    """The correlation of length and reward among the rollouts of a group, from a step on."""
    rows = [
        row
        for row in (excerpt.drop_columns(list(TEXTS)).to_pylist() if len(excerpt) else [])
        if row["step"] >= since and None not in (row["completion_len"], row["reward_total"])
    ]
    rows = [row for row in rows if np.isfinite(row["reward_total"])]
    if len(rows) < _FEWEST_ROLLOUTS:
        return None
    labels = [f"{row['step']} {row['group_id']}" for row in rows]
    group = np.unique(labels, return_inverse=True)[1]
    centred = []
    for column in ("completion_len", "reward_total"):
        values = np.array([row[column] for row in rows], np.float64)
        centred.append(values - (np.bincount(group, values) / np.bincount(group))[group])
    return correlation(*centred)


def _evenly(count: int, most: int) -> list[int]:
    return [round(position) for position in np.linspace(0, count - 1, min(count, most))]
