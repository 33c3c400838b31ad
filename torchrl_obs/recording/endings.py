"""How a run ended, also where nobody called ``close()``."""

import os
import signal
import sys
import threading
import traceback
from asyncio import CancelledError
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import get_args

from torchrl_obs.arguments import one_of
from torchrl_obs.recording.exits import ExitWatch
from torchrl_obs.recording.state import Ending

End = Callable[[Ending, str | None], None]

_open: dict[End, Finalize] = {}
_early: dict[End, Finalize] = {}
_is_short: dict[End, Callable[[], bool]] = {}
_asked: list[tuple[Ending, str | None]] = []  # What the latest sys.exit() stood for.


def chosen_ending(status: Ending | None, error: str | None) -> tuple[Ending, str | None]:
    """With no ``status``, the one that fits the exception being handled."""
    if status is None:
        status, cause = ending_of(sys.exception())
        error = error or cause
    return one_of("status", status, get_args(Ending)), None if error is None else str(error)


def ending_of(error: BaseException | None) -> tuple[Ending, str | None]:
    """The status that an exception, or none, stands for, and its description."""
    ran_out = isinstance(error, GeneratorExit | StopIteration)
    if error is None or ran_out or (isinstance(error, SystemExit) and not error.code):
        return "finished", None
    if isinstance(error, KeyboardInterrupt):
        return "cancelled", "Interrupted by Ctrl-C."
    if isinstance(error, CancelledError):
        return "cancelled", "Its asyncio task was cancelled."
    summary = "".join(traceback.format_exception_only(error)).strip()
    return "failed", "\n".join([summary, "".join(traceback.format_tb(error.__traceback__, -3))])


def end_with_the_process(
    end: End, *, is_early: bool = False, is_short: Callable[[], bool] = bool
) -> None:
    """Call ``end`` at exit, or at a SIGTERM that nobody else handles.

    One that ``is_early`` comes before the others, and installs no signal handler for its own sake.
    ``is_short`` says whether planned steps remain, which decides an exit whose code is unknown.
    """
    earlier = getattr(sys, "last_value", None)

    def at_exit() -> None:
        # A multiprocessing child is still handling its exception. A script has printed it.
        error = sys.exception() or getattr(sys, "last_value", None)
        if hasattr(sys, "ps1"):  # An interactive session goes on after an exception.
            end("finished", None)
        else:
            end(*(_ending_of_exit() if error is None or error is earlier else ending_of(error)))

    # atexit skips multiprocessing children.
    (_early if is_early else _open)[end] = Finalize(None, at_exit, exitpriority=int(is_early))
    _is_short[end] = is_short
    _exits.start()
    if not is_early and os.getpid() != 1:  # A container's first process lives on after SIGTERM.
        _swap_sigterm_handler(signal.SIG_DFL, _on_sigterm)


def forget(end: End) -> None:
    if finalizer := _open.pop(end, None) or _early.pop(end, None):
        finalizer.cancel()
    _is_short.pop(end, None)
    if not _open:
        _swap_sigterm_handler(_on_sigterm, signal.SIG_DFL)
    if not _is_short:
        _exits.stop()
        _asked.clear()


def _on_exit_call(code: object) -> None:
    ending, cause = ending_of(SystemExit(code)), ending_of(sys.exception())
    # Hydra, for one, prints an exception and exits with 1.
    _asked[:] = [cause if code and cause[1] else ending]


_exits = ExitWatch(_on_exit_call)


def _ending_of_exit() -> tuple[Ending, str | None]:
    if _exits.program_was_cut_short():
        if _asked:
            return _asked[-1]
        if any(is_short() for is_short in _is_short.values()):
            return "failed", "SystemExit ended the program before total_steps, without close()."
    return "finished", None


def _on_sigterm(number: int, frame: object) -> None:
    # Someone who installed a handler over ours calls it, but did not ask for the process to die.
    in_charge = signal.getsignal(signal.SIGTERM) is _on_sigterm
    if in_charge:
        try:
            for end in [*_early, *_open]:
                end("cancelled", "Stopped by SIGTERM.")
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)


def _swap_sigterm_handler(expected: object, handler: "signal._HANDLER") -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) is expected:
        signal.signal(signal.SIGTERM, handler)


def _after_fork() -> None:
    _open.clear()
    _early.clear()
    _is_short.clear()
    _asked.clear()
    _exits.stop()
    _swap_sigterm_handler(_on_sigterm, signal.SIG_DFL)


os.register_at_fork(after_in_child=_after_fork)
