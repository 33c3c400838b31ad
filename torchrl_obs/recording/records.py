"""Rollouts, events and phases: a MessagePack array each in a journal, a row each in a table."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa

from torchrl_obs.recording.layout import Stream


class Turn(msgspec.Struct):
    role: str | None
    content: str | None
    thinking: str | None
    tool_calls: str | None
    details: str | None


class Sample(msgspec.Struct, array_like=True, gc=False):
    step: int
    group_id: str | None
    prompt_id: str | None
    reward_total: float | None
    reward_components: dict[str, float] | None
    advantage: float | None
    completion_len: int | None
    truncated: bool | None
    policy_version: int | None
    metadata: str | None = None
    text_left_out: bool = False
    system_text: str | None = None
    prompt_text: str | None = None
    thinking_text: str | None = None
    completion_text: str | None = None
    turns: list[Turn] | None = None


class Event(msgspec.Struct, array_like=True):
    step: int | None
    time: float
    kind: str
    message: str


class Phase(msgspec.Struct, array_like=True):
    step: int | None
    name: str
    start: float
    duration_s: float
    parent: str | None
    depth: int
    thread: str


_TURN = pa.struct([(name, pa.string()) for name in Turn.__struct_fields__])
_TYPES = {
    **dict.fromkeys(("step", "completion_len", "policy_version", "depth"), pa.int64()),
    **dict.fromkeys(("reward_total", "advantage", "time", "start", "duration_s"), pa.float64()),
    **dict.fromkeys(("truncated", "text_left_out"), pa.bool_()),
    "reward_components": pa.map_(pa.string(), pa.float64()),
    "turns": pa.list_(pa.field("element", _TURN)),
}
_RECORDS: dict[Stream, type[msgspec.Struct]] = {"samples": Sample, "events": Event, "phases": Phase}

TEXT_COLUMNS = ("system_text", "prompt_text", "thinking_text", "completion_text", "turns")
SCHEMAS = {
    stream: pa.schema([(name, _TYPES.get(name, pa.string())) for name in record.__struct_fields__])
    for stream, record in _RECORDS.items()
}


def encode(record: msgspec.Struct, enc_hook: Callable[[Any], Any] | None = None) -> bytes:
    try:
        return msgspec.msgpack.encode(record, enc_hook=enc_hook)
    except UnicodeEncodeError:
        builtins = msgspec.to_builtins(record, enc_hook=enc_hook, builtin_types=[bytes])
        return msgspec.msgpack.encode(_spell_surrogates(builtins))


def decode(stream: Stream, payloads: list[bytes]) -> pa.Table:
    schema = SCHEMAS[stream]
    rows = _rows(payloads, tuple(schema.names))
    columns = [pa.array(list(map(attrgetter(f.name), rows)), f.type) for f in schema]
    return pa.table(columns, schema=schema)


def step_range(payloads: list[bytes]) -> tuple[int, int]:
    """The lowest and the highest step of these records. One without a step counts as -1."""
    steps = [-1 if row.step is None else row.step for row in _rows(payloads, ("step",))]
    return min(steps), max(steps)


def _rows(payloads: list[bytes], fields: tuple[str, ...]) -> list[Any]:
    """With only the first ``fields`` of each."""
    return list(map(_decoder(fields).decode, payloads))


@cache
def _decoder(fields: tuple[str, ...]) -> msgspec.msgpack.Decoder[Any]:
    # Without types, so that turns arrive as the dicts that Arrow takes. Lists would be slower,
    # since the garbage collector goes through them again and again.
    return msgspec.msgpack.Decoder(msgspec.defstruct("Row", fields, array_like=True, gc=False))


def _spell_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_spell_surrogates(key): _spell_surrogates(item) for key, item in value.items()}
    return list(map(_spell_surrogates, value)) if isinstance(value, list | tuple) else value
