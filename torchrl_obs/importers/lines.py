"""The lines of a table, within the limits."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from torchrl_obs.importers.base import Source
from torchrl_obs.recording.layout import RecordingError

MAX_TABLE_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 64 << 20
_UNDECODED = re.compile("[\udc80-\udcff]")


def lines_of(source: Source, report: Callable[[str], None]) -> Iterator[str]:
    """With their ends as they are."""
    if source.path.stat().st_size > MAX_TABLE_BYTES:
        raise RecordingError(f"{source.path} is larger than 4 GiB, the limit for a table.")
    # Models write U+FFFD themselves, so bytes that are not UTF-8 need another mark.
    errors = "surrogateescape" if source.encoding.startswith("utf-8") else "replace"
    with source.open_text(newline="", errors=errors) as file:
        for line in iter(partial(file.readline, MAX_LINE_CHARACTERS), ""):
            if len(line) == MAX_LINE_CHARACTERS:
                raise RecordingError(f"{source.path} has a line longer than 64 MiB, the limit.")
            if not line.isascii() and _UNDECODED.search(line):
                report(f"Some of {source.path.name} is not UTF-8, and is shown as \ufffd.")
                line = _UNDECODED.sub("\ufffd", line)
            yield line
