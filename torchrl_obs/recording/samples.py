"""From the dicts that users pass to the frames of their rollouts."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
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
    if type(value) is int and abs(value) < 2**63:
        return value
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
_KNOWN_KEYS = {*_FIELDS, *TEXT_COLUMNS, "text_left_out"}


def sample_frames(
    step: int,
    samples: Iterable[Mapping[str, Any]],
    load_text: TextLoader | None,
    budget: TextBudget,
    guard: Guard,
) -> list[bytes]:
    """A frame for each rollout. One bad rollout or field costs only itself."""
    rows, sources = [], []
    for position, source in enumerate(samples):
        with guard("a rollout", "Pass a list of dicts."):
            if not isinstance(source, Mapping):
                raise MetricError(f"It is a {type(source).__name__}. Pass a list of dicts.")
            if isinstance(source.get("turns"), Iterator):
                source = {**source, "turns": list(source["turns"])}
            extra = _extra(source)
            rows.append(_numbers(step, source, extra, guard))
            sources.append((position, source, extra))

    small = [_metadata(extra, _SMALL_METADATA_CHARACTERS, guard) for _, _, extra in sources]
    with_text = [
        index
        for index, (_, source, extra) in enumerate(sources)
        if load_text
        or len(small[index]) < len(extra)
        or any(source.get(name) is not None for name in TEXT_COLUMNS)
    ]
    kept = {with_text[i] for i in budget.choose(step, [rows[index] for index in with_text])}
    has_text = set(with_text)
    frames = []
    for index, (row, (position, source, extra)) in enumerate(zip(rows, sources, strict=True)):
        payload = None
        if index in kept:
            with guard("a rollout's text", "Pass strings, and turns as a list of dicts."):
                texts = {**source, **load_text(position)} if load_text else source
                payload = _with_text(row, texts, _json_object(_metadata(extra, math.inf, guard)))
        if payload is None:
            row.text_left_out = index in has_text or source.get("text_left_out") is True
            row.metadata = _json_object(small[index])
            payload = encode(row)
            if len(payload) > MAX_ROLLOUT_BYTES:
                with guard("a rollout's ids, reward components and metadata"):
                    _check_size(payload)
                row.group_id = row.prompt_id = row.reward_components = row.metadata = None
                payload = encode(row)
        frames.append(frame(payload))
    return frames


def _extra(source: Mapping[str, Any]) -> dict[Any, Any]:
    extra = {key: value for key, value in source.items() if key not in _KNOWN_KEYS}
    if "metadata" in extra and isinstance(extra["metadata"], Mapping):
        extra.update(extra.pop("metadata"))
    return extra


def _numbers(step: int, source: Mapping[str, Any], extra: dict[str, Any], guard: Guard) -> Sample:
    fields: list[Any] = []
    for name, (ready, convert) in _FIELDS.items():
        value = source.get(name)
        if value is not None and type(value) is not ready:
            try:
                value = convert(value)
            except Exception:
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
    messages = (turn for turn in source.get("turns") or () if isinstance(turn, Mapping))
    return next((turn.get("content") for turn in messages if turn.get("role") == "user"), None)


def _metadata(extra: dict[Any, Any], limit: float, guard: Guard) -> list[str]:
    """As JSON, the entries that take at most ``limit`` characters."""
    entries = []
    for key, value in extra.items():
        try:
            # Spares encoding every rollout's token ids only to find them too long.
            if (
                isinstance(value, Sized)
                and getattr(value, "ndim", None) != 0
                and len(value) > limit
            ):
                continue
            if len(text := as_json(value)) <= limit:
                entries.append(f"{as_json(str(key))}: {text}")
        except Exception:
            with guard("a rollout's metadata", "Pass numbers, strings, lists and dicts."):
                raise
    return entries


def _json_object(entries: list[str]) -> str | None:
    return f"{{{', '.join(entries)}}}" if entries else None


def _with_text(row: Sample, source: Mapping[str, Any], metadata: str | None) -> bytes:
    texts: dict[str, Any] = {name: as_text(source.get(name)) for name in TEXT_COLUMNS[:-1]}
    turns = [_turn(turn) for turn in source.get("turns") or ()]
    row = msgspec.structs.replace(row, **texts, turns=turns or None, metadata=metadata)
    payload = encode(row)
    _check_size(payload)  # Before the copies below, which are not the user's doing.
    if not turns:
        return payload
    first = {turn.role: turn.content for turn in reversed(turns)}
    row.system_text = row.system_text or first.get("system")
    row.prompt_text = row.prompt_text or first.get("user")
    if reply := next((turn for turn in reversed(turns) if turn.role == "assistant"), None):
        row.thinking_text = row.thinking_text or reply.thinking
        row.completion_text = row.completion_text or reply.content
    return encode(row)


def _check_size(payload: bytes) -> None:
    if len(payload) > MAX_ROLLOUT_BYTES:
        raise MetricError(
            f"It has {len(payload):,} bytes, and the limit is {MAX_ROLLOUT_BYTES >> 20} MiB. Its "
            "numbers are kept. Shorten tool output and metadata before logging them."
        )


def _turn(message: Any) -> Turn:
    if not isinstance(message, Mapping):
        message = {"content": message}
    rest = {key: value for key, value in message.items() if value is not None}
    return Turn(
        role=as_text(rest.pop("role", None)),
        content=as_text(rest.pop("content", None)),
        thinking=as_text(rest.pop("thinking", None) or rest.pop("reasoning_content", None)),
        tool_calls=as_text(rest.pop("tool_calls", None)),
        details=as_json(rest) if rest else None,
    )
