"""What Python does not tell exit handlers: that ``SystemExit`` ended the program, and its code."""

import dis
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn


class ExitWatch:
    """Stands in for ``sys.exit`` from :meth:`start` to :meth:`stop`, and passes each call on.

    Args:
        on_call: Gets the code of each call in the main thread. The program may yet catch that exit.
    """

    def __init__(self, on_call: Callable[[Any], None]) -> None:
        self._on_call = on_call
        self._wrapper: object = None
        self._original = sys.exit
        self._program: FrameType | None = None

    def start(self) -> None:
        if self._program:
            return
        original = self._original = sys.exit

        def exit(code: Any = None, /) -> NoReturn:
            if threading.current_thread() is threading.main_thread():
                self._on_call(code)
            original(code)

        self._program = _outermost_frame()
        self._wrapper = sys.exit = exit

    def stop(self) -> None:
        if sys.exit is self._wrapper:
            sys.exit = self._original
        self._program = None

    def program_was_cut_short(self) -> bool:
        """Whether the program is over, and an exception ended it and not its last line."""
        frame = self._program
        if frame is None or frame is _outermost_frame():
            return False
        return not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def _outermost_frame() -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_back:
        frame = frame.f_back
    return frame
