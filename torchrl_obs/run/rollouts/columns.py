"""A block of rollouts as NumPy arrays with an entry for each. The block keeps what was read."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchrl_obs.recording.arrays import as_numpy, is_valid
from torchrl_obs.recording.records import TEXT_COLUMNS, Turn
from torchrl_obs.recording.samples import prompt_id
from torchrl_obs.run.rollouts.blocks import Block
from torchrl_obs.run.storage.merge import union_of
from torchrl_obs.run.storage.parts import Part
from torchrl_obs.signals import COMPONENT_PREFIX

Label = Literal["group", "prompt"]

_LONGEST_LABEL = 200
_STORED = {
    "step": np.int64,
    "reward_total": np.float64,
    "advantage": np.float64,
    "completion_len": np.float32,
    "truncated": bool,
    "text_left_out": bool,
}
# A missing number is NaN too. These tell it from a NaN that was logged.
LOGGED = {"reward_total": "has_reward", "advantage": "has_advantage"}
_NUMBERS = np.dtype([*_STORED.items(), *((flag, bool) for flag in LOGGED.values())])


def numbers(block: Block) -> np.ndarray:
    """A record of 32 bytes for each rollout."""
    return block.joined(_numbers, np.concatenate)


def values(block: Block, name: str) -> np.ndarray:
    """A field of :func:`numbers`, or ``reward/NAME`` for a component of the reward."""
    if name.startswith(COMPONENT_PREFIX):
        return _beside_numbers(block, _Component(name.removeprefix(COMPONENT_PREFIX)), np.nan)
    return numbers(block)[name]


def has_label(block: Block, kind: Label, label: str) -> np.ndarray:
    found: np.ndarray = _beside_numbers(block, _LabelHashes(kind), 0) == hash(_short(label))
    return found


def has_text(block: Block, text: str) -> np.ndarray:
    """Whether ``text`` is anywhere in the conversation, in any letter case."""
    earlier = [key.text for key in block.known_keys() if isinstance(key, _Holds)]
    hopeless = set()
    # As someone types on, a part that lacked the beginning of the text need not be read again.
    if text not in earlier and (within := [other for other in earlier if other in text]):
        hits = np.split(has_text(block, max(within, key=len)), part_starts(block)[1:-1])
        hopeless = {id(p) for p, some in zip(block.parts, hits, strict=True) if not some.any()}
    return _beside_numbers(block, _Holds(text, hopeless), False)


def spellings(text: str) -> set[str]:
    """As it is, and as it is within the JSON of a tool call."""
    return {text, json.dumps(text, ensure_ascii=False)[1:-1]}


def distinct_steps(block: Block) -> np.ndarray:
    return block.remembered("steps", lambda: union_of([numbers(block)["step"]]))


def part_starts(block: Block) -> list[int]:
    return block.joined_with_starts(_numbers, np.concatenate)[1]


def all_steps(blocks: Iterable[Block]) -> np.ndarray:
    return union_of(map(distinct_steps, blocks))


def labels(block: Block, kind: Label) -> np.ndarray:
    """Strings, or ``None``. They take too much memory for more than a few steps."""
    return _beside_numbers(block, _Labels(kind), None)


def _labels(part: Part, kind: Label) -> pa.ChunkedArray:
    """A prompt with no id goes by its text, and a group with no id by its prompt."""
    column = "group_id" if kind == "group" else "prompt_id"
    found = part.read([column])[column]
    if not found.null_count:
        return found
    if kind == "group":
        instead = _labels(part, "prompt")
    else:
        texts = part.read(["prompt_text"])["prompt_text"].to_pylist()
        instead = pa.array([prompt_id(text or None) for text in texts], pa.string())
    return pc.coalesce(found, instead) if len(instead) == len(found) else found


def label_of(rollout: Mapping[str, Any], kind: Label) -> str | None:
    """What :func:`labels` gives for one rollout."""
    given: str | None = rollout.get(f"{kind}_id")
    if given is not None:
        return _short(given)
    if kind == "group":
        return label_of(rollout, "prompt")
    return prompt_id(rollout.get("prompt_text") or None)


def _short(label: str | None) -> str | None:
    """An id may be a whole prompt. What would not survive an address or a form is digested."""
    is_plain = label and len(label) <= _LONGEST_LABEL and label.isprintable()
    return label if is_plain else prompt_id(label)


def _numbers(part: Part) -> np.ndarray:
    table = part.read(list(_STORED))
    records = np.empty(len(table), _NUMBERS)
    for name, kind in _STORED.items():
        column = table[name]
        records[name] = as_numpy(column.cast(pa.int64()) if kind is bool else column)
        is_logged = is_valid(column) if column.null_count else True
        if column.null_count:
            records[name] = np.where(is_logged, records[name], False if kind is bool else np.nan)
        if name in LOGGED:
            records[LOGGED[name]] = is_logged
    return records


def _beside_numbers(block: Block, read: Callable[[Part], np.ndarray], filler: Any) -> np.ndarray:
    """Damage to one column empties a part for some reads only. Its rows must still line up."""

    def join(pieces: list[np.ndarray]) -> np.ndarray:
        for index, length in enumerate(np.diff(part_starts(block))):
            if len(pieces[index]) != length:
                pieces[index] = np.full(length, filler)
        return np.concatenate(pieces)

    return block.joined(read, join)


@dataclasses.dataclass(frozen=True)
class _Component:
    name: str

    def __call__(self, part: Part) -> np.ndarray:
        components = part.read(["reward_components"])["reward_components"]
        found = pc.map_lookup(components, _as_stored(self.name), "last")
        return np.where(is_valid(found), as_numpy(found), np.nan)


@dataclasses.dataclass(frozen=True)
class _Labels:
    kind: Label

    def __call__(self, part: Part) -> np.ndarray:
        return np.array([*map(_short, _labels(part, self.kind).to_pylist())], object)


@dataclasses.dataclass(frozen=True)
class _LabelHashes:
    kind: Label

    def __call__(self, part: Part) -> np.ndarray:
        coded = _labels(part, self.kind).combine_chunks().dictionary_encode("encode")
        hashes = np.fromiter(map(hash, map(_short, coded.dictionary.to_pylist())), np.int64)
        found: np.ndarray = hashes[coded.indices.to_numpy()]
        return found


@dataclasses.dataclass(frozen=True)
class _Holds:
    text: str
    hopeless: set[int] = dataclasses.field(compare=False)

    def __call__(self, part: Part) -> np.ndarray:
        if id(part) in self.hopeless:
            return np.zeros(part.count(), bool)
        table, text = part.read(TEXT_COLUMNS), _as_stored(self.text)
        holds = np.array(_matches((table[name] for name in TEXT_COLUMNS[:-1]), text))
        if table["turns"].null_count == len(table):
            return holds
        turns = table["turns"].combine_chunks()
        messages = pc.list_flatten(turns)
        fields = [messages.field(name) for name in Turn.__struct_fields__ if name != "role"]
        in_message = reduce(np.logical_or, (_matches(fields, form) for form in spellings(text)))
        holds[pc.list_parent_indices(turns).to_numpy()[in_message]] = True
        return holds


def _matches(columns: Iterable[pa.Array], text: str) -> np.ndarray:
    def hits(column: pa.Array) -> np.ndarray:
        if column.null_count == len(column):
            return np.zeros(len(column), bool)
        return np.asarray(pc.fill_null(pc.match_substring(column, text, ignore_case=True), False))

    return reduce(np.logical_or, map(hits, columns))


def _as_stored(text: str) -> str:
    """With lone surrogates spelled out."""
    return text.encode(errors="backslashreplace").decode()
