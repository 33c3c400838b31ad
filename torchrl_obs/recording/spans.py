"""Time a block, and know which blocks it lies in."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote

from torchrl_obs.recording.profiles import PROFILER_PHASE
from torchrl_obs.recording.records import Phase

_open_phases: ContextVar[tuple[str, ...]] = ContextVar("open_phases", default=())
_PROFILER = "torch.autograd.profiler"
# A quote would break the trace's JSON, and the profiler drops a name that is not printable ASCII.
_BREAKS_A_TRACE = re.compile('[^ -~]|"')


@contextmanager
def span(name: str, on_end: Callable[[Phase], object]) -> Iterator[None]:
    """Give ``on_end`` the block's record, with no step, however the block ends.

    While the Torch Profiler runs, the block is also a range in its trace.
    """
    in_trace = _open_range(name) if profiler_is_running() else None
    parents, wall_time, start = _open_phases.get(), time.time(), time.perf_counter()
    _open_phases.set((*parents, name))
    try:
        yield
    finally:
        _open_phases.set(parents)
        if in_trace:
            in_trace.__exit__(None, None, None)
        on_end(
            Phase(
                step=None,
                name=name,
                start=wall_time,
                duration_s=time.perf_counter() - start,
                parent=parents[-1] if parents else None,
                depth=len(parents),
                thread=threading.current_thread().name,
            )
        )


def profiler_is_running() -> bool:
    """It imports nothing: where torch is not loaded, no profiler runs."""
    return getattr(sys.modules.get(_PROFILER), "_is_profiler_enabled", False)


def _open_range(name: str) -> Any:
    if name == PROFILER_PHASE:  # It outlasts the trace.
        return None
    label = _BREAKS_A_TRACE.sub(lambda match: quote(match[0], errors="replace"), name)
    return sys.modules[_PROFILER].record_function(label).__enter__()
