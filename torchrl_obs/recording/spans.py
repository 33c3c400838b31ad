"""Time a block, and know which blocks it lies in."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torchrl_obs.recording.records import Phase

_open_phases: ContextVar[tuple[str, ...]] = ContextVar("open_phases", default=())


@contextmanager
def span(name: str, on_end: Callable[[Phase], object]) -> Iterator[None]:
    """Give ``on_end`` the block's record, with no step, however the block ends."""
    parents, wall_time, start = _open_phases.get(), time.time(), time.perf_counter()
    _open_phases.set((*parents, name))
    try:
        yield
    finally:
        _open_phases.set(parents)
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
