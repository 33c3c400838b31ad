"""What an importer is, and what it is given. Nothing here imports NumPy or Arrow."""

import dataclasses
import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TextIO

if TYPE_CHECKING:
    from torchrl_obs.importers.log import Log

HEAD_BYTES = 1 << 16


@dataclasses.dataclass(frozen=True)
class Source:
    """A file or folder that may hold a log. Its start is read once, for all importers.

    Attributes:
        named: The user gave this very path, so a longer look is worth its time. Otherwise it is
            one of many that a search came across.
        run: The one to read among its ``run_names``, if the importer has those.
    """

    path: Path
    named: bool = True
    run: str | None = None

    @cached_property
    def entries(self) -> list[str]:
        """The names in a folder, sorted. Empty for a file."""
        return sorted(os.listdir(self.path)) if self.path.is_dir() else []

    @cached_property
    def head(self) -> bytes:
        """The first 64 KiB of a file. Empty for a folder."""
        if not self.path.is_file():
            return b""
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES)

    @cached_property
    def encoding(self) -> str:
        """UTF-8, UTF-16 or UTF-32, with or without a BOM."""
        return json.detect_encoding(self.head)

    @cached_property
    def text(self) -> str:
        """``head`` as text."""
        return self.head.decode(self.encoding, errors="replace")

    def open_text(self, newline: str | None = None, errors: str = "replace") -> TextIO:
        """Bytes that are no text in the file's encoding become U+FFFD."""
        return self.path.open(encoding=self.encoding, errors=errors, newline=newline)


class Importer(Protocol):
    """A module, or any other object, that reads one format.

    One whose sources can hold several runs also has ``run_names(source) -> list[str]``. It then
    gets one of those names as ``source.run``. All that is in a folder belongs to its run, unless
    the importer has ``owns(source, name) -> bool``. A search then goes on with the other entries.

    Every importer is imported to look at a path, so it imports optional packages only in ``read``.

    Attributes:
        FORMAT: The format's name in messages, such as ``"TensorBoard events"``.
    """

    FORMAT: str

    def recognises(self, source: Source) -> bool:
        """Whether this file or folder is in this format. It is quick and does not raise.

        A folder is recognised only if it is a run itself. The search goes into all others.
        """

    def read(self, source: Source) -> "Log":
        """Read the whole run. Damage that can be skipped goes to ``Log.report``.

        Raises:
            RecordingError: It cannot be read. The message names the file and the cause.
        """
