"""JSON that every parser accepts and no terminal obeys."""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from torchrl_obs.config import MAX_DEPTH

if TYPE_CHECKING:
    import pyarrow as pa

# What the json module leaves as it is, though a terminal or a reader of lines acts on it.
_UNESCAPED = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def to_json(value: Any, indent: int | None = None) -> str:
    r"""NaN and the infinities become strings.

    >>> print(to_json([float("nan"), -float("inf"), "é\x9b"]))
    ["NaN", "-Infinity", "é\u009b"]
    """
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)
    except ValueError:
        return to_json(json.loads(json.dumps(value), parse_constant=str), indent)
    return text if text.isascii() and "\x7f" not in text else _UNESCAPED.sub(_escape, text)


def to_objects(table: "pa.Table", stream: str) -> list[dict[str, Any]]:
    """The rows of a table, with the maps and the stored JSON of rollouts as objects."""
    rows: list[dict[str, Any]] = table.to_pylist()
    for row in rows if stream == "samples" else ():
        row["metadata"] = _parsed(row["metadata"])
        if row["reward_components"] is not None:
            row["reward_components"] = dict(row["reward_components"])
        for turn in row["turns"] or ():
            turn.update(tool_calls=_parsed(turn["tool_calls"]), details=_parsed(turn["details"]))
    return rows


def _parsed(text: str | None) -> Any:
    if text and text[0] in "[{":
        with suppress(ValueError, RecursionError):  # A model may write a tool call of any shape.
            value = json.loads(text)
            return value if len(text) < MAX_DEPTH or _is_shallow(value) else text
    return text


def _is_shallow(value: Any) -> bool:
    """Whether encoders and parsers, which recurse, can be trusted with it."""
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
        if not level:
            return True
    return False


def _escape(match: re.Match[str]) -> str:
    escape = f"\\u{ord(match[0]):04x}"
    # Strict parsers refuse a lone surrogate even when it is escaped, so it is spelled out.
    return "\\" + escape if match[0] >= "\ud800" else escape
