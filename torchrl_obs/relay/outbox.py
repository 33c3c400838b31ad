"""A bounded queue in front of something that may be slow, or hang."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from torchrl_obs.guard import Guard

T = TypeVar("T")

MAX_ITEMS = 10_000
MAX_BYTES = 64 << 20
# Draining gives up once nothing has gone out for this long, or after the limit in any case.
STALL_S = 10.0
DRAIN_LIMIT_S = 60.0
_IDLE_S = 5.0

_outboxes: "weakref.WeakSet[Outbox[object]]" = weakref.WeakSet()


class Outbox(Generic[T]):
    """Hands items to ``send`` in order, on a thread that lives while there is work.

    Args:
        send: Takes a list of items. If it raises they are lost, with a warning.
        receiver: Where the items go, for warnings.
        guard: Reports what is lost.
        at_once: The most items that ``send`` is given.
    """

    def __init__(
        self, send: Callable[[list[T]], None], receiver: str, guard: Guard, at_once: int
    ) -> None:
        self._send, self._receiver, self._guard, self._at_once = send, receiver, guard, at_once
        self._reset()
        _outboxes.add(self)  # type: ignore[arg-type]

    def _reset(self) -> None:
        self._changed = threading.Condition()
        # Items stay here while they are being sent.
        self._items: deque[tuple[T, int]] = deque()
        self._bytes = self._dropped = 0
        self._working = False
        self._progress_time = 0.0

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: T, size: int = 0) -> None:
        """Queue an item of ``size`` bytes, or drop it if the queue is full."""
        with self._changed:
            if not self._items:
                self._progress_time = time.monotonic()
            elif len(self._items) >= MAX_ITEMS or self._bytes + size > MAX_BYTES:
                self._dropped += 1
                self._guard.warn(
                    f"{self._receiver} is full",
                    f"{len(self._items):,} calls are waiting for {self._receiver}, so further ones "
                    "are dropped until it catches up. Their count follows at the next flush.",
                )
                return
            self._items.append((item, size))
            self._bytes += size
            if not self._working:
                threading.Thread(target=self._work, name="Outbox", daemon=True).start()
                self._working = True
            self._changed.notify_all()

    def wait(self, seconds: float) -> bool:
        """Whether everything went out within this time, and without stalling."""
        end = time.monotonic() + seconds
        with self._changed:
            while self._items:
                left = min(end, self._progress_time + STALL_S) - time.monotonic()
                if left <= 0:
                    return False
                self._changed.wait(left)
        return True

    def drain(self) -> None:
        """Wait for a bounded time, then say what has not arrived."""
        self.wait(DRAIN_LIMIT_S)
        with self._changed:
            waiting, dropped, self._dropped = len(self._items), self._dropped, 0
        if dropped:
            self._guard.tell(f"{dropped:,} calls never reached {self._receiver}.")
        if waiting:
            self._guard.tell(
                f"{waiting:,} calls have not reached {self._receiver}, which is slow or does not "
                "answer. They are lost if this process ends first."
            )

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._items, _IDLE_S):
                    self._working = False
                    return
                count = min(self._at_once, len(self._items))
                batch = [self._items[index][0] for index in range(count)]
            lost = count
            with self._guard.in_background(f"to {self._receiver}"):
                self._send(batch)
                lost = 0
            with self._changed:
                self._bytes -= sum(self._items.popleft()[1] for _ in range(count))
                self._dropped += lost
                self._progress_time = time.monotonic()
                self._changed.notify_all()


def _forget_the_parents_items() -> None:
    for outbox in _outboxes:
        outbox._reset()


os.register_at_fork(after_in_child=_forget_the_parents_items)
