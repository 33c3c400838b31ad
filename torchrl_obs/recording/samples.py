"""From the dicts that users pass to the frames of their rollouts."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.recording.frames import frame
from torchrl_obs.recording.records import TEXT_COLUMNS, Sample, Turn, encode
from torchrl_obs.recording.text_budget import TextBudget
from torchrl_obs.recording.values import as_json, as_text, number

MAX_ROLLOUT_BYTES = 8 << 20
# Metadata up to this size is kept for every rollout, and larger entries only beside text.
_SMALL_METADATA_CHARACTERS = 200

TextLoader = Callable[[int], Mapping[str, Any]]


def _label(value: Any) -> str | None:
    return as_text(value.item() if hasattr(value, "item") else value)


def _whole(value: Any) -> int:
    real = number(value)
    if not real.is_integer() or abs(real) >= 2**63:
        raise ValueError(f"{real} is not a whole number")
    return int(real)


def _components(value: Mapping[Any, Any]) -> dict[str, float]:
    return {str(name): math.nan if part is None else number(part) for name, part in value.items()}


# Each field that is kept for every rollout, the type that needs no work, and how to convert others.
_FIELDS: dict[str, tuple[type | None, Callable[[Any], Any]]] = {
    "group_id": (str, _label),
    "prompt_id": (str, _label),
    "reward_total": (float, number),
    "reward_components": (None, _components),
    "advantage": (float, number),
    "completion_len": (None, _whole),
    "truncated": (bool, lambda value: bool(number(value))),
    "policy_version": (None, _whole),
}
_KNOWN_KEYS = {*_FIELDS, *TEXT_COLUMNS}


def sample_frames(
    step: int,
    samples: Iterable[Mapping[str, Any]],
    load_text: TextLoader | None,
    budget: TextBudget,
    guard: Guard,
) -> list[bytes]:
    """A frame for each rollout. One bad rollout or field costs only itself."""
    sources, rows, extras = [], [], []
    for source in samples:
        if not isinstance(source, Mapping):
            with guard("a rollout"):
                raise MetricError(f"It is a {type(source).__name__}. Pass a list of dicts.")
            continue
        extra = {key: source[key] for key in source.keys() - _KNOWN_KEYS}
        sources.append(source)
        rows.append(_numbers(step, source, extra, guard))
        extras.append(extra)

    kept = budget.choose(step, rows)
    frames = []
    for index, (source, row, extra) in enumerate(zip(sources, rows, extras, strict=True)):
        payload = None
        if extra:
            with guard("a rollout's metadata", "Use strings as its keys."):
                row.metadata = _metadata(extra, _SMALL_METADATA_CHARACTERS)
        if index in kept:
            with guard("a rollout's text", "Pass strings, and turns as a list of dicts."):
                payload = _with_text(row, load_text(index) if load_text else source, extra)
        if payload is None:
            row.text_left_out = bool(load_text) or any(source.get(k) for k in TEXT_COLUMNS)
            payload = encode(row)
        frames.append(frame(payload))
    return frames


def _numbers(step: int, source: Mapping[str, Any], extra: dict[str, Any], guard: Guard) -> Sample:
    fields: list[Any] = []
    for name, (ready, convert) in _FIELDS.items():
        value = source.get(name)
        if value is not None and type(value) is not ready:
            try:
                value = convert(value)
            except (AttributeError, OverflowError, RuntimeError, TypeError, ValueError):
                extra[name], value = value, None
                if name != "policy_version":  # TorchRL's versions may be UUIDs.
                    with guard(f"a rollout's {name}", "It is kept as metadata. Pass a number."):
                        raise
        fields.append(value)
    row = Sample(step, *fields)
    if row.prompt_id is None:
        with guard("a rollout's prompt_id", "Pass turns as a list of dicts."):
            row.prompt_id = prompt_id(source.get("prompt_text") or _first_user_turn(source))
    return row


def prompt_id(prompt: Any) -> str | None:
    """The same for the same prompt, so that it can be followed where its text was left out."""
    text = as_text(prompt)
    if text is None:
        return None
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _first_user_turn(source: Mapping[str, Any]) -> Any:
    return next(
        (t.get("content") for t in source.get("turns") or () if t.get("role") == "user"), None
    )


def _metadata(extra: dict[str, Any], limit: float) -> str | None:
    if isinstance(extra.get("metadata"), Mapping):
        extra = {key: value for key, value in extra.items() if key != "metadata"} | dict(
            extra["metadata"]
        )
    small = {key: extra[key] for key in sorted(extra, key=str) if len(as_json(extra[key])) <= limit}
    return as_json(small) if small else None


def _with_text(row: Sample, source: Mapping[str, Any], extra: dict[str, Any]) -> bytes:
    texts: dict[str, Any] = {name: as_text(source.get(name)) for name in TEXT_COLUMNS[:-1]}
    if source.get("turns"):
        texts["turns"] = turns = [_turn(turn) for turn in source["turns"]]
        first = {turn.role: turn for turn in reversed(turns)}
        reply = next((turn for turn in reversed(turns) if turn.role == "assistant"), None)
        for name, text in (
            ("system_text", "system" in first and first["system"].content),
            ("prompt_text", "user" in first and first["user"].content),
            ("thinking_text", reply and reply.thinking),
            ("completion_text", reply and reply.content),
        ):
            texts[name] = texts[name] or text or None
    if extra:
        texts["metadata"] = _metadata(extra, math.inf)
    payload = encode(msgspec.structs.replace(row, **texts))
    if len(payload) > MAX_ROLLOUT_BYTES:
        raise MetricError(
            f"It has {len(payload):,} bytes, and the limit is {MAX_ROLLOUT_BYTES >> 20} MiB. Its "
            "numbers are kept. Shorten tool output and metadata before logging them."
        )
    return payload


def _turn(message: Mapping[str, Any]) -> Turn:
    rest = {key: value for key, value in message.items() if value is not None}
    return Turn(
        role=as_text(rest.pop("role", None)),
        content=as_text(rest.pop("content", None)),
        thinking=as_text(rest.pop("thinking", None) or rest.pop("reasoning_content", None)),
        tool_calls=as_text(rest.pop("tool_calls", None)),
        details=as_json(rest) if rest else None,
    )
