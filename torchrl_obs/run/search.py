"""Find rollouts in a run of any size, one part at a time."""

import json
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchrl_obs.recording.records import TEXT_COLUMNS, Turn
from torchrl_obs.run.parts import Part, schema_of


class Found(NamedTuple):
    """The result of a search.

    Attributes:
        rows: The first rollouts in the order asked for.
        matched: How many rollouts matched.
        searched: How many there were.
        text_left_out: Of how many of those only the numbers were kept.
    """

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
    """The top ``limit`` rollouts. Among equals those with text come first, and NaN comes last.

    Args:
        parts: From ``Run.parts("samples")``.
        limit: How many to return.
        by: The column to rank by, highest first.
        ascending: Lowest first.
        text: Keep only rollouts whose text holds this, in any letter case.
        near: When ranking by step, put the steps nearest to this one first.
    """
    columns = [by, "text_left_out", *(TEXT_COLUMNS if text else ())]
    seen: list[Part] = []
    # A column per candidate: its rank, whether it lacks text, its part and its row there.
    candidates = [np.empty((4, 0))]
    held = matched = searched = left_out = 0
    for part in parts:
        table = part.read(columns)
        rank = table[by].cast(pa.float64(), safe=False).to_numpy()
        if by == "step" and near is not None:
            rank = -np.abs(rank - near)
        lacks_text = table["text_left_out"].to_numpy()
        rows = np.flatnonzero(_holds(table, text)) if text else np.arange(len(table))
        searched += len(table)
        left_out += int(lacks_text.sum())
        matched += len(rows)
        held += len(rows)
        rank = rank[rows] if ascending else -rank[rows]
        candidates.append(np.array([rank, lacks_text[rows], np.full(len(rows), len(seen)), rows]))
        seen.append(part)
        if held > 2 * limit:
            candidates, held = [_top(candidates, limit)], limit
    best = _fetch(seen, *_top(candidates, limit)[2:].astype(int))
    return Found(best, matched, searched, left_out)


def _top(candidates: list[np.ndarray], limit: int) -> np.ndarray:
    joined = np.hstack(candidates)
    rank, lacks_text = joined[:2]
    return joined[:, np.lexsort([lacks_text, rank])[:limit]]


def _fetch(parts: list[Part], part_of: np.ndarray, row_of: np.ndarray) -> pa.Table:
    tables, positions = [schema_of("samples").empty_table()], []
    for index in np.unique(part_of):
        wanted = np.flatnonzero(part_of == index)
        if len(table := parts[index].read()):  # Empty if its text is damaged, which is reported.
            tables.append(table.take(row_of[wanted]))
            positions += wanted.tolist()
    return pa.concat_tables(tables).take(np.argsort(positions))


def _holds(table: pa.Table, text: str) -> np.ndarray:
    text = text.encode(errors="backslashreplace").decode()  # As lone surrogates are stored.

    def matches(strings: Iterable[pa.Array], text: str) -> np.ndarray:
        found = (pc.match_substring(column, text, ignore_case=True) for column in strings)
        return reduce(np.logical_or, (np.asarray(pc.fill_null(hit, False)) for hit in found))

    holds = np.array(matches((table[name] for name in TEXT_COLUMNS[:-1]), text))
    turns = table["turns"].combine_chunks()
    messages = pc.list_flatten(turns)
    fields = [messages.field(name) for name in Turn.__struct_fields__ if name != "role"]
    in_message = matches(fields, text)
    if (as_in_json := json.dumps(text, ensure_ascii=False)[1:-1]) != text:  # As in a tool call.
        in_message = in_message | matches(fields, as_in_json)
    holds[pc.list_parent_indices(turns).to_numpy()[in_message]] = True
    return holds
