"""Run the app."""

import ctypes
import logging
import platform
import socket

import pyarrow as pa
import uvicorn
from anyio import to_thread
from starlette.types import ASGIApp

_M_ARENA_MAX = -8


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # After Ctrl-C, a request that is cut short deserves no traceback.
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        await super().shutdown(sockets)


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Call its ``run([listener])``, which returns at a signal or once ``should_exit`` is set."""
    config = uvicorn.Config(
        app,
        access_log=False,  # An address may hold the token.
        log_config=None,
        log_level="error",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=120,  # Through a tunnel, a new connection costs a round trip.
        timeout_graceful_shutdown=1,
        callback_notify=_give_memory_back,
        timeout_notify=1,
    )
    return _Server(config)


def share_one_heap() -> None:
    """glibc gives threads heaps of their own, and can hardly shrink those. Call this first."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


async def _give_memory_back() -> None:
    """Or the process would creep up to the sum of its threads' peaks."""
    await to_thread.run_sync(pa.default_memory_pool().release_unused)
