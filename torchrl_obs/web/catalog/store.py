"""Results that several threads share."""

import dataclasses
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


@dataclasses.dataclass
class _Slot:
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    generation: int = -1
    value: Any = None


class Store:
    """Keeps the ``limit`` results that were last asked for. Only callers with one key wait in line.

    >>> store = Store(limit=1)
    >>> store.get("a", lambda: 1), store.get("a", lambda: 2), store.get("b", lambda: 3)
    (1, 1, 3)
    >>> store.values()
    [3]
    """

    def __init__(self, limit: float = math.inf) -> None:
        self._limit = limit
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._lock = threading.Lock()
        self._generation = 0

    def get(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """A result that was begun after the last :meth:`expire` before this call."""
        with self._lock:
            wanted, slot = self._generation, self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
        try:
            with slot.lock:
                if slot.generation < wanted:
                    generation, slot.generation, slot.value = self._generation, -1, None
                    slot.value, slot.generation = compute(), generation
                result: _T = slot.value
                return result
        except BaseException:
            self.discard(key)  # So that failures push out no results.
            raise
        finally:
            with self._lock:
                while len(self._slots) > self._limit:
                    self._slots.popitem(last=False)

    def expire(self) -> None:
        with self._lock:
            self._generation += 1

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._slots.pop(key, None)

    def values(self) -> list[Any]:
        """Those last asked for come first."""
        with self._lock:
            return [slot.value for slot in reversed(self._slots.values()) if slot.value is not None]
