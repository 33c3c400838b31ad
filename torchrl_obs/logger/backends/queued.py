"""Call a backend that may wait on the network from a thread of its own."""

import contextvars
import sqlite3
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from torchrl_obs.guard import Guard
from torchrl_obs.relay.outbox import Outbox
from torchrl_obs.relay.patience import Patience

_LONGEST_WAIT_S = 1.0
_SLOW_CALL_S = 0.005
# A backend is slow once this many of its recent calls were.
_SLOW_CALLS, _RECENT_CALLS = 3, 32


class _Call(NamedTuple):
    what: str
    write: Callable[[], None]
    context: contextvars.Context
    mlflow_runs: list[Any]


class QueuedCalls:
    """While the backend is quick each call is waited for, so it is as good as called in line.

    Attributes:
        failures: What was being written and the error, for the caller to report.
    """

    def __init__(self, name: str, guard: Guard) -> None:
        self.outbox: Outbox[_Call] = Outbox(self._run, name, guard, at_once=1)
        self.failures: deque[tuple[str, BaseException]] = deque()
        self._patience = Patience(_LONGEST_WAIT_S)
        self._were_slow = [False] * _RECENT_CALLS
        self._bound_to_caller = False
        self._refused: deque[_Call] = deque()

    def __call__(self, what: str, write: Callable[[], None]) -> None:
        """Write now or soon."""
        if not self._bound_to_caller:
            is_idle, start = not len(self.outbox), time.monotonic()
            runs = list(stack.get()) if (stack := _mlflow_run_stack()) else []
            self.outbox.put(_Call(what, write, contextvars.copy_context(), runs))
            if is_idle and sum(self._were_slow) < _SLOW_CALLS:
                self.outbox.wait(self._patience.allowance())
                self._patience.spend(time.monotonic() - start)
        else:
            self._refused.append(_Call(what, write, contextvars.Context(), []))
        while self._refused:
            call = self._refused.popleft()
            try:
                call.write()
            except Exception as error:  # noqa: BLE001  The caller reports it.
                self.failures.append((call.what, error))

    def _run(self, calls: list[_Call]) -> None:
        [call] = calls
        # MLflow keeps its active run for each thread, and would start another for this one.
        if stack := _mlflow_run_stack():
            stack.set(call.mlflow_runs or stack.get())
        start = time.monotonic()
        try:
            call.context.run(call.write)
        except sqlite3.ProgrammingError:  # A connection works only on the thread that made it.
            self._bound_to_caller = True
            self._refused.append(call)
        except BaseException as error:  # noqa: BLE001  The caller reports or raises it.
            self.failures.append((call.what, error))
        self._were_slow = [*self._were_slow[1:], time.monotonic() - start > _SLOW_CALL_S]


def _mlflow_run_stack() -> Any:
    return getattr(sys.modules.get("mlflow.tracking.fluent"), "_active_run_stack", None)
