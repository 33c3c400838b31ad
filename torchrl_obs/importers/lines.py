"""The lines of a table, within the limits."""

from collections.abc import Iterator
from functools import partial

from torchrl_obs.importers.base import Source
from torchrl_obs.recording.layout import RecordingError

MAX_TABLE_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 64 << 20


def lines_of(source: Source) -> Iterator[str]:
    """With their ends as they are."""
    if source.path.stat().st_size > MAX_TABLE_BYTES:
        raise RecordingError(f"{source.path} is larger than 4 GiB, the limit for a table.")
    with source.open_text(newline="") as file:
        for line in iter(partial(file.readline, MAX_LINE_CHARACTERS), ""):
            if len(line) == MAX_LINE_CHARACTERS:
                raise RecordingError(f"{source.path} has a line longer than 64 MiB, the limit.")
            yield line
