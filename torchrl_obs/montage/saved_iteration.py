"""The iteration in an RLlib checkpoint's state, found without loading it, which would run code."""

import pickletools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from torchrl_obs.montage.names import ITERATION

STATE_FILE = "algorithm_state.pkl"
_MAX_BYTES = 32 << 20


def saved_iteration(checkpoint: Path) -> int | None:
    """``None`` unless the state has exactly one number under the name of the iteration."""
    path = checkpoint / STATE_FILE
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            return None
        # A file that is no pickle can look like text with unknown escapes.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            found = set(_numbers_after_key(file))
    except (OSError, ValueError, MemoryError, OverflowError):
        return None
    return found.pop() if len(found) == 1 else None


def _numbers_after_key(file: BinaryIO) -> Iterator[int]:
    """A pickle spells a string once, and after that refers to its place in the memo."""
    places: set[object] = set()
    memo_size, is_after_key = 0, False
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name == "MEMOIZE" or opcode.name.endswith("PUT"):
            if is_after_key:
                places.add(memo_size if argument is None else argument)
            memo_size += 1
        elif opcode.name.endswith("GET"):
            is_after_key = argument in places
        elif opcode.name != "FRAME":
            if is_after_key and type(argument) is int and "INT" in opcode.name:
                yield argument
            is_after_key = argument == ITERATION
