"""Ctrl-C and SIGTERM, put off until the run is at a point where it can be saved."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_REASONS = {signal.SIGINT: "Interrupted by Ctrl-C.", signal.SIGTERM: "Stopped by SIGTERM."}
_NOTICE = b"\nFinishing this round, to save a checkpoint. A second signal stops at once.\n"
# Wrappers such as `timeout` pass on a signal that the whole process group gets as well.
SAME_SIGNAL_S = 0.2


class Interruption:
    """Keeps in ``signal`` the first one that came while they were deferred."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._came_at = 0.0

    @property
    def reason(self) -> str:
        return _REASONS[self.signal or signal.SIGINT]

    @property
    def exit_status(self) -> int:
        return 128 + (self.signal or signal.SIGINT)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """The first signal is only noted. The second raises ``KeyboardInterrupt``."""
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in _REASONS:
                    if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                        restore.callback(signal.signal, number, before)
                        signal.signal(number, self._note)
            yield

    def _note(self, number: int, frame: object) -> None:
        if self.signal is None:
            self.signal, self._came_at = signal.Signals(number), time.monotonic()
            # Not through sys.stderr, which may be in mid-write. Ctrl-C also ends a `| tee`.
            with suppress(OSError):
                os.write(2, _NOTICE)
        elif time.monotonic() - self._came_at > SAME_SIGNAL_S:
            raise KeyboardInterrupt
