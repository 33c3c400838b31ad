"""A rollout's text, in the order in which it was said."""

from collections.abc import Iterator, Mapping
from typing import Any


def conversation(rollout: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each passage after its label. A tool call or a turn's details may be parsed JSON.

    >>> list(conversation({"prompt_text": "2+2?", "completion_text": "4"}))
    [('prompt', '2+2?'), ('completion', '4')]
    """
    turns = rollout.get("turns") or []
    # The flat fields mostly repeat a turn.
    known = {None, *(turn[key] for turn in turns for key in ("content", "thinking"))}

    def flat(*labels: str) -> list[tuple[str, Any]]:
        return [(k, text) for k in labels if (text := rollout.get(f"{k}_text")) not in known]

    yield from flat("system", "prompt")
    for turn in turns:
        if turn["thinking"]:
            yield "thinking", turn["thinking"]
        calls = turn["tool_calls"]
        if turn["content"] or not calls:
            yield turn["role"] or "turn", turn["content"] or ""
        for call in calls if isinstance(calls, list) else filter(None, [calls]):
            yield "tool call", call
        if turn["details"]:
            yield "details", turn["details"]
    yield from flat("thinking", "completion")
