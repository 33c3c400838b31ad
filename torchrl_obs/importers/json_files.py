"""Parse JSON and JSON Lines, with Python's ``NaN`` and ``Infinity`` in them."""

import json
from typing import Any

from torchrl_obs.importers.base import Source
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
