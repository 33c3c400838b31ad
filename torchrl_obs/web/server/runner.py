"""Run the app."""

import logging
import socket

import uvicorn
from starlette.types import ASGIApp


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
    )
    return _Server(config)
