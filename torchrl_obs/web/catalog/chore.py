"""A thread that works only while somebody wants the results."""

import threading
import time
from collections.abc import Callable

_PAUSE_S = 0.25
_CLOSING_S = 2.0


class Chore:
    """Calls ``work`` until ``linger_s`` after the last :meth:`want`, and then ``finish``.

    Args:
        work: Does one piece, and says whether there was one.
    """

    def __init__(
        self, work: Callable[[], bool], linger_s: float, finish: Callable[[], object] = tuple
    ) -> None:
        self._work, self._linger_s, self._finish = work, linger_s, finish
        self._lock, self._woken = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._wanted = 0.0
        self._is_closed = False

    def want(self, at_once: bool = False) -> None:
        with self._lock:
            self._wanted = time.monotonic()
            if not (self._is_closed or (self._thread and self._thread.is_alive())):
                self._thread = threading.Thread(target=self._loop, daemon=True)
                self._thread.start()
        if at_once:
            self._woken.set()

    def close(self, interrupt: Callable[[], object] = tuple) -> None:
        """``interrupt`` cuts short the piece of work at hand."""
        with self._lock:
            self._is_closed, thread = True, self._thread
        self._woken.set()
        interrupt()
        if thread:
            thread.join(_CLOSING_S)

    def _loop(self) -> None:
        while True:
            self._woken.clear()
            with self._lock:
                if self._is_closed or time.monotonic() - self._wanted > self._linger_s:
                    self._finish()
                    self._thread = None
                    return
            if not self._work():
                self._woken.wait(_PAUSE_S)
