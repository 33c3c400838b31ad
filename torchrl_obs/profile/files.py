"""Find the files of a folder, and read one whether or not it is gzipped."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip, isal_zlib

from torchrl_obs.profile.problems import Problem, ProfileError, problem
from torchrl_obs.recording.profiles import PROFILES, REPLACED

MAX_BYTES = 8 << 30
# Small enough that a block is still in the processor's cache when it is parsed.
BLOCK_BYTES = 1 << 18
_SIP_BYTES = 1 << 14
_GZIP_MAGIC = b"\x1f\x8b"


class _Sipped(io.BufferedReader):
    """Feeds gzip a little at a time, so that ``tell()`` shows how much its output came from."""

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[:_SIP_BYTES])


def as_root(folder: str | os.PathLike[str]) -> Path:
    """Absolute, since roles are read from the names of parents, and other hosts may open it."""
    root = Path(os.path.abspath(os.path.expanduser(folder)))
    if not root.exists():
        raise ProfileError(f"{folder} does not exist.")
    return root


def walk(root: Path, problems: list[Problem]) -> list[Path]:
    """The files in and below ``root``, which may itself be one, but for hidden ones.

    Links are followed, and each folder is entered once. One that cannot be listed is added to
    ``problems``. The captures that a resumed run has replaced are left out.
    """
    if not root.is_dir():
        return [root]

    def note(error: OSError) -> None:
        problems.append(problem(root, Path(error.filename), error))

    found, entered = [], set()
    for folder, folders, names in os.walk(root, onerror=note, followlinks=True):
        if (real := os.path.realpath(folder)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if os.path.basename(folder) == PROFILES and REPLACED in folders:
            folders.remove(REPLACED)
        found += [os.path.join(folder, name) for name in names if not name.startswith(".")]
    return [Path(path) for path in sorted(found, key=natural_order)]


def natural_order(text: str) -> list[str | int]:
    """
    >>> sorted(["rank10", "rank9"], key=natural_order)
    ['rank9', 'rank10']
    """
    pieces = re.split(r"([0-9]{1,30})", text)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def head(path: Path, size: int = 1 << 16) -> bytes:
    """The start of what a file holds, to recognise it by. Empty if it cannot be read."""
    try:
        with _opened(path) as (_, stream):
            return stream.read(size).removeprefix(codecs.BOM_UTF8)
    except (OSError, ProfileError):
        return b""


def blocks(path: Path) -> Iterator[bytes]:
    """What a file holds, decompressed and without a byte order mark, up to ``MAX_BYTES``."""
    with _opened(path) as (file, stream):
        size, total, is_measured = path.stat().st_size, 0, False
        while block := stream.read(BLOCK_BYTES):
            is_first, total = not total, total + len(block)
            # Decompressing alone is far quicker than parsing up to the limit.
            if not is_measured and total * size > MAX_BYTES * file.tell():
                _refuse_if_too_large(path)
                is_measured = True
            yield block.removeprefix(codecs.BOM_UTF8) if is_first else block


def _refuse_if_too_large(path: Path) -> None:
    with _opened(path) as (file, stream):
        total = path.stat().st_size if stream is file else 0
        while stream is not file and total <= MAX_BYTES and (block := stream.read(BLOCK_BYTES)):
            total += len(block)
    if total > MAX_BYTES:
        raise ProfileError(f"It holds more than {MAX_BYTES >> 30} GiB, which is the limit.")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """The file, and a stream of what it holds."""
    if path.exists() and not path.is_file():  # Opening a pipe would wait for good.
        raise ProfileError("It is not a regular file.")
    with _Sipped(io.FileIO(path)) as file:
        if not file.peek(2).startswith(_GZIP_MAGIC):
            yield file, file
            return
        try:
            with closing(igzip.open(file)) as stream:
                yield file, stream
        except EOFError:
            raise ProfileError("It is cut short: the gzip stream has no end.") from None
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise ProfileError(f"Its gzip stream is damaged ({error}).") from None
