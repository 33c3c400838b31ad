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
    r"|(^|_)(auth|auth_header|pwd|pw|pat|jwt|dsn|webhook|webhook_url)$"
    r"|(^|_)(api|access|secret|private|auth|license|ssh|account|encryption|signing|subscription"
    r"|master|wandb|openai|anthropic|hf|gemini|google|groq|together|mistral|cohere|azure|aws"
    r"|openrouter|deepseek|comet|neptune|client)_(key|token)s?$"
    # With a word after it, as in api_key_prod, unless that says where the secret is.
    r"|(^|_)(password|(api|secret|private|access|hf)_(key|token))_(?!(file|path|dir|env|name))"
    r"|(^|_)(db|database|user|admin|root|login|proxy|smtp|mail|email|ftp|ssh|redis|mysql|postgres"
    r"|pg|mongo)_pass$"
    r"|^(key|pass)$"
)
# Any other name that ends in "token" is a credential, but for those of a vocabulary and for counts.
_TOKEN_SETTING = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|stop|start|end|special|image|video|audio|think|answer|eot"
    r"|eod|per|by|max|min|num|n|first|last|next|prompt|response|completion|call|tool)_token$"
)
_VOCABULARY_ENTRY = re.compile(r"<.*>|\[.*\]")
_SECRET_IN_TEXT = re.compile(
    r"(?<=://)([^/\s]+|[^/\s:@]*:(?!\d+/)[^\s@]{1,256})(?=@)"  # A password may hold a slash.
    r"|(?<=hooks\.slack\.com/)\S+"
    r"|(?<=[Bb]earer )\S+|(?<=\s-u )[^\s:]++:\S+"
    r"|(?i:(?<=[?&]sig=)|(?<=[?&-]signature=))[^\s&]+"
    r"|\b(hf_[A-Za-z0-9]{30,}|(gh[pousr]|github_pat)_\w{30,})"
    r"|\bsk-(?=[\w-]{0,64}?[A-Za-z0-9]{16})[\w-]{20,}"  # Not a folder such as sk-learn-run-2.
    r"|(?s:(?<=PRIVATE KEY-----)\s.*)"
)
_SECRET_HEADERS = ("Authorization", "authorization", "X-API-Key", "x-api-key", "Cookie")
_FLAG = re.compile(r"--[\w.-]+")
# As in --name value, name=value, "name": value and two_words: value. Not "unexpected token: x".
_NAME = re.compile(
    r"(?<![\w.-])(?:--[\w.-]++ ++(?!-)|[\w.-]++(?:[\"']?(?:=| = )|[\"']: ?)"
    r"|(?!(?i:token|key|pass|secret):)[\w.-]++: )"
)
_VALUE = re.compile(r"\"[^\"\n]{0,4096}\"|'[^'\n]{0,4096}'|(?:Basic |Bearer |Token )?[^\s&;]+")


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
    pieces, done = [], 0
    for name in _NAME.finditer(text):
        is_secret = name.start() >= done and _names_secret(name[0])
        if is_secret and (value := _VALUE.match(text, name.end())):
            pieces += [text[done : name.end()], REDACTED]
            done = value.end()
    return "".join([*pieces, text[done:]])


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
        plain = {_text(key): _item(value, key, str(key), depth) for key in value}
        if "value" in plain and _names_secret(str(plain.get("name"))):  # As Kubernetes lists them.
            plain["value"] = REDACTED
        return plain
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        items: list[Any] = []
        for index in range(len(value)):
            # In a list of command-line arguments, a flag names the value after it.
            after_flag = items and isinstance(items[-1], str) and _FLAG.fullmatch(items[-1])
            is_header = index == 1 and len(value) == 2 and items[0] in _SECRET_HEADERS
            items.append(_item(value, index, items[-1] if after_flag or is_header else "", depth))
        return items
    return _text(value)


def _text(value: Any) -> str:
    return printable(without_secrets(str(value)))


def _item(container: Any, key: Any, name: str, depth: int) -> Any:
    try:
        value = container[key]
    except Exception as error:  # noqa: BLE001  OmegaConf resolves on access, with any resolver.
        return f"<{type(error).__name__}>"
    if _names_secret(name) and not _is_setting(name, value):
        return REDACTED
    return _plain(value, depth + 1)


def _names_secret(name: str) -> bool:
    words = "_".join(_WORD.findall(name)).lower()
    is_token = words.endswith("token") and not _TOKEN_SETTING.search(words)
    return is_token or bool(_SECRET_ENDING.search(words))


def _is_setting(name: str, value: Any) -> bool:
    """Whether the value cannot be the secret that its name suggests."""
    is_token = name.lower().endswith("token")
    if isinstance(value, str):
        is_next_flag = _FLAG.fullmatch(name) and _FLAG.fullmatch(value)
        return bool(is_next_flag or (is_token and _VOCABULARY_ENTRY.fullmatch(value)))
    return isinstance(value, bool | None) or (is_token and isinstance(value, int | float))
