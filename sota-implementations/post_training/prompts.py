"""Prompt files, and the order in which their prompts are used."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from post_training.errors import InputError

# Chat templates may drop a message with any other role without a word.
ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True)
class Prompt:
    example: dict[str, Any]
    """``prompt`` and any other fields, as the reward function gets them."""
    source: str
    """Where it came from, for messages."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        prompt = self.example["prompt"]
        return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def read_prompts(path: Path) -> list[Prompt]:
    """Read a ``.jsonl`` file of objects, or a ``.txt`` file with one prompt a line."""
    parse = {".jsonl": _parse_json, ".txt": _parse_text}.get(path.suffix.lower())
    if parse is None:
        raise InputError(f"{path}: a prompt file must be JSON Lines (.jsonl) or text (.txt)")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    prompts = []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            source = f"{path}, line {number}"
            prompts.append(Prompt(parse(line.strip(), source), source))
    if not prompts:
        raise InputError(f"{path}: the file holds no prompts")
    return prompts


def _parse_text(line: str, source: str) -> dict[str, Any]:
    return {"prompt": line}


def _parse_json(line: str, source: str) -> dict[str, Any]:
    try:
        example = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}: not one JSON object a line ({error.msg})") from error
    if not isinstance(example, dict) or "prompt" not in example:
        raise InputError(f'{source}: expected an object with a "prompt" field')
    prompt = example["prompt"]
    if not (prompt.strip() if isinstance(prompt, str) else _is_chat(prompt)):
        raise InputError(
            f'{source}: "prompt" must be text, or a list of messages with "role" and "content"'
        )
    roles = [message["role"] for message in prompt] if isinstance(prompt, list) else ["user"]
    for role in roles:
        if role not in ROLES:
            raise InputError(f"{source}: the role {role!r} is not one of {', '.join(ROLES)}")
    if roles[-1] == "assistant":
        raise InputError(f"{source}: the chat ends with the assistant's message; leave that out")
    return example


def _is_chat(messages: Any) -> bool:
    return (
        isinstance(messages, list)
        and len(messages) > 0
        and all(
            isinstance(message, dict)
            and isinstance(message.get("role"), str)
            and isinstance(message.get("content"), str)
            for message in messages
        )
    )


def shuffled_forever(count: int, seed: int, start: int) -> Iterator[int]:
    """Indices below ``count``, shuffled anew on each pass, from position ``start`` on."""
    first_pass, offset = divmod(start, count)
    for number in itertools.count(first_pass):
        yield from np.random.default_rng([seed, number]).permutation(count)[offset:].tolist()
        offset = 0
