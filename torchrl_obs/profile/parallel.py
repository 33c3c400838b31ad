"""Run one function on many files: in this process, on this machine's cores, or on Ray."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypedDict, TypeVar
from urllib.parse import urlsplit

from torchrl_obs.extras import require_extra
from torchrl_obs.profile.problems import ProfileError, describe

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
_Started = AbstractContextManager[Iterable[Any]]
_MAX_RAY_TASKS = 1024  # A task costs more than reading one small file.
# Set only in a worker.
_job: dict[str, Any] = {}


class Where(TypedDict, total=False):
    """The keywords that say where files are parsed, as :func:`map_files` takes them."""

    workers: int | None
    ray: str | None
    progress: Callable[[int, int], None] | None


class Failure(NamedTuple):
    message: str


def map_files(
    function: Callable[[_Item], _Value],
    items: Sequence[_Item],
    workers: int | None = None,
    ray: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[_Value | Failure]:
    """The value for each item in order, or why ``function`` raised on it.

    Args:
        workers: How many processes. By default one for each core, and with 1 this process.
        ray: The address of a Ray cluster to use instead, whose nodes see the same files.
        progress: Is told how many items are done, and of how many. Its first call, with 0, comes
            when the workers have started.
    """
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be at least 1, got {workers}.")
    attempt = partial(_attempt, function)
    count = min(workers or _cores(), len(items))
    started: _Started
    if ray is not None:
        started = _on_ray(attempt, items, ray)
    elif count > 1:
        started = _on_cores(attempt, items, count)
    else:
        started = nullcontext(map(attempt, items))
    report = progress or (lambda done, total: None)
    values = []
    with started as arriving:
        report(0, len(items))
        for value in arriving:
            values.append(value)
            report(len(values), len(items))
    return values


def _attempt(function: Callable[[_Item], _Value], item: _Item) -> _Value | Failure:
    try:
        return function(item)
    except Exception as error:  # noqa: BLE001  One file must not cost the others. It is reported.
        return Failure(describe(error))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def _on_cores(function: Callable[[Any], Any], items: Sequence[Any], count: int) -> Iterator[Any]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    # A fork starts at once, and needs no `if __name__ == "__main__"` in the caller's script.
    context = get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(count, context, _start_worker, (function, items))
    try:
        yield pool.map(_work, range(len(items)), chunksize=1 + len(items) // (32 * count))
    except BrokenProcessPool:
        raise ProfileError(
            "A process that read files was killed, perhaps for lack of memory. Try fewer workers."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(function: Callable[[Any], Any], items: Sequence[Any]) -> None:
    """A fork inherits these arguments, so a parser may hold what cannot be pickled."""
    _job.update(function=function, items=items)
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent tells why all have ended.
        signal.signal(number, signal.SIG_DFL)


def _work(place: int) -> Any:
    return _job["function"](_job["items"][place])


@contextmanager
def _on_ray(function: Callable[[Any], Any], items: Sequence[Any], address: str) -> Iterator[Any]:
    require_extra("ray", "ray")
    import ray

    is_ours = not ray.is_initialized()
    try:
        if is_ours:
            _knock(address)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ProfileError(f"Cannot reach Ray at {address}: {error}") from None
    try:
        task: Any = ray.remote(lambda batch: [function(item) for item in batch])
        size = 1 + len(items) // _MAX_RAY_TASKS
        batches = [task.remote(items[at : at + size]) for at in range(0, len(items), size)]
        yield chain.from_iterable(map(ray.get, batches))
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise ProfileError(f"Ray could not read the files: {cause}") from None
    finally:
        if is_ours:
            ray.shutdown()


def _knock(address: str) -> None:
    """Ray would go on trying a wrong address for minutes, and starts a cluster for ``local``."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":
        where = urlsplit(address if "://" in address else f"//{address}")
        if not (where.hostname and where.port):
            raise ValueError(f"{address!r} is neither auto nor the HOST:PORT of a running cluster.")
        socket.create_connection((where.hostname, where.port), timeout=10).close()
