"""Read a request's query, and make responses."""

import gzip
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import parse_qs

import pyarrow as pa
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from torchrl_obs.web.errors import PageError
from torchrl_obs.web.render import render
from torchrl_obs.web.server.listening import is_loopback
from torchrl_obs.web.visit import Visit

Encoding = Literal["zstd", "gzip", "identity"]

_ONE_PACKET = 1400


def parse_query(encoded: bytes) -> dict[str, list[str]]:
    """A run's name need not be UTF-8."""
    return parse_qs(encoded.decode(errors="surrogateescape"), errors="surrogateescape")


def encoding_for(request: Request) -> Encoding:
    """An SSH tunnel looks like loopback. zstd costs next to nothing there, and gzip would."""
    offers = request.headers.get("accept-encoding", "").replace(" ", "").split(",")
    if "zstd" in offers:
        return "zstd"
    is_far = request.client and not is_loopback(request.client.host)
    return "gzip" if "gzip" in offers and is_far else "identity"


def compress(body: bytes, encoding: Encoding) -> bytes:
    if encoding == "zstd":
        return bytes(pa.Codec("zstd", 1).compress(body, asbytes=True))
    return gzip.compress(body, 1) if encoding == "gzip" else body


def encoding_headers(encoding: Encoding) -> dict[str, str]:
    used = {} if encoding == "identity" else {"content-encoding": encoding}
    return {"vary": "accept-encoding", **used}


def respond(request: Request, body: bytes, media_type: str, status: int = 200) -> Response:
    encoding = encoding_for(request) if len(body) > _ONE_PACKET else "identity"
    return Response(compress(body, encoding), status, encoding_headers(encoding), media_type)


def html(
    request: Request,
    template: str,
    values: dict[str, Any],
    visit: Visit | None = None,
    status: int = 200,
) -> Response:
    body = render(template, values, visit).encode(errors="backslashreplace")
    return respond(request, body, "text/html", status)


def error_page(request: Request, error: PageError) -> Response:
    values = {"heading": HTTPStatus(error.status).phrase.capitalize(), "message": str(error)}
    return html(request, "error.html", values, status=error.status)


def with_headers(send: Send, defaults: Mapping[str, str]) -> Send:
    """``send``, for a response that gets these headers unless it has its own."""

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in defaults.items():
                headers.setdefault(name, value)
        await send(message)

    return send_with_headers
