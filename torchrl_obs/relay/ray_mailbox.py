"""A mailbox in a Ray actor, which other actors find by its name."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures import wait as wait_for
from contextlib import contextmanager
from typing import Any

from torchrl_obs.guard import MetricError

_NAMESPACE = "torchrl_obs"
_MAX_HELD_BYTES = 256 << 20
_START_S = 120.0
_POLL_S = 0.1
_GONE = "The logger is closed, or its mailbox actor was stopped."


class NoRay(MetricError):
    """This process is not connected to Ray, or no longer."""


def ray_is_up() -> bool:
    return bool(getattr(sys.modules.get("ray"), "is_initialized", bool)())


def at_actor_exit(callback: Callable[[], None]) -> bool:
    """Have this process's actor call back before it ends in peace. ``False`` if there is none.

    By the time of ``atexit`` Ray is torn down, and a thread that still uses it crashes.
    """
    worker = sys.modules["ray"].get_runtime_context().worker
    if (actor := worker.actors.get(worker.actor_id)) is None:
        return False
    own_hook = getattr(actor, "__ray_shutdown__", lambda: None)

    def shut_down() -> None:
        try:
            own_hook()
        finally:
            callback()

    actor.__ray_shutdown__ = shut_down
    return True


class _Posts:
    """The actor. It needs no CPU of the cluster's, and does not import torch."""

    def __init__(self) -> None:
        self._posts: list[bytes] = []
        self._bytes = 0
        self._changed = asyncio.Condition()

    async def post(self, content: bytes) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self._bytes < _MAX_HELD_BYTES)
            self._posts.append(content)
            self._bytes += len(content)
            self._changed.notify_all()

    async def take(self, seconds: float) -> list[bytes]:
        async with self._changed:
            try:
                await asyncio.wait_for(self._changed.wait_for(lambda: self._posts), seconds)
            except TimeoutError:
                return []
            posts, self._posts, self._bytes = self._posts, [], 0
            self._changed.notify_all()
            return posts


class RayMailbox:
    """One process calls :meth:`take`, and any calls :meth:`post`. Both wait on the network."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._actor: Any = None
        self._has_waited_for_start = False

    def take(self, seconds: float) -> list[bytes]:
        """The posts that are there or come within this time. The first call starts the actor."""
        return self._call(self._start, lambda actor: actor.take.remote(seconds))  # type: ignore[no-any-return]

    def post(self, content: bytes) -> None:
        if not self._has_waited_for_start:
            self._has_waited_for_start, give_up = True, time.monotonic() + _START_S
            while not self._find() and time.monotonic() < give_up:
                time.sleep(_POLL_S)
        self._call(self._find, lambda actor: actor.post.remote(content))

    def close(self) -> None:
        """Let go of the actor. Ray stops it once the process that started it has."""
        self._actor = None

    def _call(self, connect: Callable[[], object], submit: Callable[[Any], Any]) -> Any:
        try:
            if self._actor is None:
                connect()
            if self._actor is None:
                raise MetricError(_GONE)
            with _ray():
                answer: Future[Any] = submit(self._actor).future()
            # Not ray.get, which would be inside Ray when another thread shuts it down.
            while not wait_for([answer], _POLL_S).done:
                with _ray():
                    pass
            if isinstance(answer.exception(), sys.modules["ray"].exceptions.RayActorError):
                raise MetricError(_GONE)
            return answer.result()
        except Exception:
            self._actor = None
            raise

    def _start(self) -> None:
        with _ray() as ray:
            here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                ray.get_runtime_context().get_node_id(), soft=True
            )
            options = {"name": self._name, "namespace": _NAMESPACE, "get_if_exists": True}
            actor_class = ray.remote(num_cpus=0, scheduling_strategy=here)(_Posts)
            self._actor = actor_class.options(**options).remote()

    def _find(self) -> bool:
        with _ray() as ray:
            try:
                self._actor = ray.get_actor(self._name, _NAMESPACE)
            except ValueError:
                return False
        return True


@contextmanager
def _ray() -> Iterator[Any]:
    """Ray, kept from shutting down. A call after that would start a new cluster, or abort."""
    if ray_is_up():
        import ray

        with ray._private.worker._connect_or_shutdown_lock:
            if ray.is_initialized():
                yield ray
                return
    raise NoRay("This process is not connected to Ray.")
