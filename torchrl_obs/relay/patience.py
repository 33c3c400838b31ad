"""Bound the time that a training loop spends waiting for answers that do not come."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import wait as wait_for
from typing import Any, TypeVar

from torchrl_obs.guard import MetricError

T = TypeVar("T")

_SHARE_OF_TIME = 0.01


class Patience:
    """How long to wait: ``always_s``, plus savings of 1% of the time, up to ``limit_s``."""

    def __init__(self, limit_s: float, always_s: float = 0.05) -> None:
        self._always_s = always_s
        self._limit_s = self._saved_s = limit_s
        self._time = time.monotonic()

    def allowance(self) -> float:
        earlier, self._time = self._time, time.monotonic()
        self._saved_s = min(self._limit_s, self._saved_s + _SHARE_OF_TIME * (self._time - earlier))
        return self._always_s + self._saved_s

    def spend(self, seconds: float) -> None:
        self._saved_s = max(0.0, self._saved_s - max(0.0, seconds - self._always_s))


class TimedReads:
    """Reads from one actor that may be dead, hung or busy. At most one read is under way.

    Args:
        limit_s: The longest wait.
        slow_is_normal: Only waits that run out use up patience.
    """

    def __init__(self, limit_s: float, *, slow_is_normal: bool = False) -> None:
        self._patience, self._slow_is_normal = Patience(limit_s), slow_is_normal
        self._unanswered: Future[Any] | None = None

    def __call__(self, read: Callable[[], T]) -> T:
        """What ``read`` gives in time. An answer that comes late is out of date, and not used."""
        if self._unanswered is None or self._unanswered.done():
            start, answer = time.monotonic(), _in_background(read)
            in_time = bool(wait_for([answer], self._patience.allowance()).done)
            if not (in_time and self._slow_is_normal):
                self._patience.spend(time.monotonic() - start)
            self._unanswered = None if in_time else answer
            if in_time:
                return answer.result()
        raise MetricError("Its actor is busy or hangs, and the step does not wait for it.")


def _in_background(read: Callable[[], T]) -> Future[T]:
    # Not an executor, whose threads would keep the process from ending.
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(read())
        except Exception as error:  # noqa: BLE001  The caller raises it.
            answer.set_exception(error)

    threading.Thread(target=run, name="TimedRead", daemon=True).start()
    return answer
