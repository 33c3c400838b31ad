"""Keep what was computed from a run's parts, so that a run that grows costs only what is new."""

import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from torchrl_obs.recording.layout import Stream
from torchrl_obs.run.parts import Part
from torchrl_obs.run.run import Run

_T = TypeVar("_T")

# Enough rows to outweigh the cost of a NumPy call, and few enough to copy when the last one grows.
PARTS_PER_BLOCK = 64
_KEPT_OF_A_KIND = 8


class Block:
    """Parts of one writer that follow each other. Its rows never change.

    Args:
        earlier: The block that this one replaces. What it has read of shared parts is taken over.
    """

    def __init__(self, parts: Sequence[Part], earlier: "Block | None" = None) -> None:
        self.parts = parts
        self._lock = threading.Lock()
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, Any] = {}
        self._pieces: dict[Hashable, list[Any]] = {}
        if earlier:
            pairs = zip(parts, earlier.parts, strict=False)
            shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
            with earlier._lock:
                self._pieces = {key: pieces[:shared] for key, pieces in earlier._pieces.items()}
            self._locks = {key: threading.Lock() for key in self._pieces}

    def joined(self, read: Callable[[Part], Any], join: Callable[[list[Any]], _T]) -> _T:
        """What ``read`` gives for each part, as one array or table. ``read`` is also the key."""

        def compute() -> _T:
            known = self._pieces.get(read, [])
            pieces = known + [read(part) for part in self.parts[len(known) :]]
            whole: Any = join(pieces)
            ends = itertools.accumulate(map(len, pieces), initial=0)
            with self._lock:
                if read in self._locks:
                    self._pieces[read] = [whole[a:b] for a, b in itertools.pairwise(ends)]
            result: _T = whole
            return result

        return self.remembered(read, compute)

    def remembered(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """The result of ``compute``. Of keys of one type, only the latest few are remembered."""
        with self._lock:
            lock = self._locks[key] = self._locks.pop(key, threading.Lock())
            alike = [other for other in self._locks if type(other) is type(key)]
            for old in alike[:-_KEPT_OF_A_KIND]:
                del self._locks[old]
                self._results.pop(old, None)
                self._pieces.pop(old, None)
        with lock:  # One for each key, so that a slow search holds up no other request.
            result: _T | None = self._results.get(key)
            if result is None:
                result = compute()
                with self._lock:
                    if key in self._locks:
                        self._results[key] = result
            return result


class Blocks:
    """One stream of a run as blocks, of which those that have not changed stay the same objects."""

    def __init__(self, run: Run, stream: Stream) -> None:
        self._run, self._stream = run, stream
        self._lock = threading.Lock()
        self._blocks: dict[tuple[int | str, int], Block] = {}

    def current(self) -> list[Block]:
        """In the order of writing. It reads only the journals, and any thread may call it."""
        with self._lock:
            blocks = {}
            by_writer = itertools.groupby(self._run.parts(self._stream), _writer)
            for writer, parts in ((writer, list(parts)) for writer, parts in by_writer):
                for start in range(0, len(parts), PARTS_PER_BLOCK):
                    some = parts[start : start + PARTS_PER_BLOCK]
                    old = self._blocks.get((writer, start))
                    blocks[writer, start] = old if old and old.parts == some else Block(some, old)
            self._blocks = blocks
            return list(blocks.values())


def _writer(part: Part) -> int | str:
    return part.origin["writer"]
