"""Turn a training config into plain data with no secrets in it."""

import dataclasses
import math
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from torchrl_obs.text import printable

MAX_DEPTH = 64
REDACTED = "<redacted>"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ENDING = re.compile(
    r"(password|passwd|passphrase|secret|credential|apikey|authorization|cookie)s?$"
    r"|(^|_)(auth|pwd|pass|dsn|webhook|webhook_url)$"
    r"|(^|_)(api|access|secret|private|auth|license|ssh|account|wandb|openai|anthropic|hf)_keys?$"
    r"|^key$|token$"
)
# Tokens of a vocabulary are settings, not credentials.
_VOCABULARY_TOKEN = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|stop|start|end|special|image|video|audio|think|answer"
    r"|eot|eod|per)_token$"
)
_SECRET_IN_TEXT = re.compile(
    r"(?<=://)[^/\s]+(?=@)"
    r"|(?<=hooks\.slack\.com/)\S+"
    r"|(?<=Bearer )\S+"
    r"|\b(hf_[A-Za-z0-9]{30,}|sk-[\w-]{20,}|gh[pousr]_\w{30,})"
)
_FLAG = re.compile(r"--[\w.-]+")
_ASSIGNMENT = re.compile(rf"(?<![\w.-])([\w.-]+=|{_FLAG.pattern} +(?!-))[^\s&;?]+")


def plain_config(config: Any) -> dict[str, Any]:
    """Convert a mapping, OmegaConf config, dataclass or namespace to JSON's types.

    >>> plain_config({"hf_token": "abc", "pad_token": "<pad>", "db": "postgres://me:pw@host"})
    {'hf_token': '<redacted>', 'pad_token': '<pad>', 'db': 'postgres://<redacted>@host'}
    """
    plain = _plain(config, depth=0)
    if not isinstance(plain, dict):
        raise TypeError(
            f"config must be a mapping, a dataclass or a namespace, got {type(config).__name__}."
        )
    return plain


def without_secrets(text: str) -> str:
    """Remove credentials in URLs, secret arguments, and strings shaped like API tokens."""
    text = _SECRET_IN_TEXT.sub(REDACTED, text)
    return _ASSIGNMENT.sub(lambda m: m[1] + REDACTED if _is_secret(m[1]) else m[0], text)


def _plain(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"config is nested more than {MAX_DEPTH} levels deep, or holds itself.")
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)  # JSON has no infinity.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, Namespace | SimpleNamespace):
        value = vars(value)
    elif getattr(value, "ndim", None) == 0:
        return _plain(value.item(), depth + 1)
    if isinstance(value, Mapping):
        return {printable(str(key)): _item(value, key, str(key), depth) for key in value}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        items: list[Any] = []
        for index in range(len(value)):
            # In a list of command-line arguments, a flag names the value after it.
            flag = items[-1] if items and _FLAG.fullmatch(str(items[-1])) else ""
            items.append(_item(value, index, flag, depth))
        return items
    return without_secrets(printable(str(value)))


def _item(container: Any, key: Any, name: str, depth: int) -> Any:
    try:
        value = container[key]
    except Exception as error:  # noqa: BLE001  OmegaConf resolves on access, with any resolver.
        return f"<{type(error).__name__}>"
    if _is_secret(name) and not isinstance(value, bool | None):
        return REDACTED
    return _plain(value, depth + 1)


def _is_secret(name: str) -> bool:
    words = "_".join(_WORD.findall(name)).lower()
    return bool(_SECRET_ENDING.search(words)) and not _VOCABULARY_TOKEN.search(words)
