"""Parse JSON and JSON Lines, with Python's ``NaN`` and ``Infinity`` in them."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.lines import lines_of
from torchrl_obs.recording.layout import RecordingError

MAX_DOCUMENT_BYTES = 1 << 30


def load_json(source: Source) -> Any:
    """The one value in a file."""
    if source.path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise RecordingError(f"{source.path} is larger than 1 GiB, the limit for a JSON file.")
    try:
        with source.open_text() as file:
            return json.load(file)
    except (ValueError, RecursionError) as error:
        raise RecordingError(f"{source.path} is cut off or is not valid JSON: {error}.") from None


def json_lines(source: Source, report: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    """The object on each line."""
    for number, line in enumerate(lines_of(source, report), 1):
        if isinstance(row := parsed(line), dict):
            yield row
        elif line.strip():
            report(
                f"Skipped line {number} of {source.path.name}: it is cut off, or no JSON object."
            )


def parsed(text: str) -> Any:
    """``None`` if it is not JSON."""
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return msgspec.json.decode(text)  # Several times as fast, but it knows no NaN.
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
