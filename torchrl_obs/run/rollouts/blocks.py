"""Keep what was computed from a run's parts, so that a run that grows costs only what is new."""

import itertools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from torchrl_obs.recording.layout import Stream
from torchrl_obs.run.run import Run, Steps
from torchrl_obs.run.storage.parts import Part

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
        return self.joined_with_starts(read, join)[0]

    def joined_with_starts(
        self, read: Callable[[Part], Any], join: Callable[[list[Any]], _T]
    ) -> tuple[_T, list[int]]:
        """That, with the position at which each part begins, and the end of the last."""

        def compute() -> tuple[_T, list[int]]:
            known = self._pieces.get(read, [])
            pieces = known + [read(part) for part in self.parts[len(known) :]]
            whole: Any = join(pieces)
            starts = list(itertools.accumulate(map(len, pieces), initial=0))
            with self._lock:
                if read in self._locks:
                    self._pieces[read] = [whole[a:b] for a, b in itertools.pairwise(starts)]
            return whole, starts

        return self.remembered(read, compute)

    def known_keys(self) -> list[Hashable]:
        with self._lock:
            return list(self._locks)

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
    """One stream of a run as blocks, of which those that have not changed stay the same objects.

    Args:
        version: Changes when the run does, and spares a look at each file while it does not.
    """

    def __init__(
        self, run: Run, stream: Stream, steps: Steps = None, version: Callable[[], object] = object
    ) -> None:
        self._run, self._stream, self._steps = run, stream, steps
        self._version, self._seen = version, object()
        self._lock = threading.Lock()
        self._blocks: dict[tuple[int | str, int], Block] = {}

    def current(self) -> list[Block]:
        """In the order of writing. It reads only the journals, and any thread may call it."""
        version = self._version()
        with self._lock:
            if version != self._seen:
                self._blocks, self._seen = dict(self._listed()), version
            return list(self._blocks.values())

    def _listed(self) -> Iterator[tuple[tuple[int | str, int], Block]]:
        for writer, own in itertools.groupby(self._run.parts(self._stream, self._steps), _writer):
            parts = list(own)
            for start in range(0, len(parts), PARTS_PER_BLOCK):
                some, old = (
                    parts[start : start + PARTS_PER_BLOCK],
                    self._blocks.get((writer, start)),
                )
                yield (writer, start), old if old and old.parts == some else Block(some, old)


def _writer(part: Part) -> int | str:
    return part.origin["writer"]
