"""The routes. All are flat, so that relative links work behind any path prefix."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from anyio import CapacityLimiter, to_thread
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

import torchrl_obs.web.pages  # noqa: F401  It fills the registry.
from torchrl_obs.guard import Guard
from torchrl_obs.text import printable
from torchrl_obs.web.assets import assets
from torchrl_obs.web.catalog import Catalog
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.figures import Lines, to_json
from torchrl_obs.web.registry import PAGES, PageBuilder, build_chart
from torchrl_obs.web.server import messages, prometheus
from torchrl_obs.web.server.failures import explain
from torchrl_obs.web.server.gate import Gate
from torchrl_obs.web.server.keys import Keys
from torchrl_obs.web.visit import Visit

MAX_CHARTS = 100
# As many as one browser asks for. More threads would only share the GIL, and each holds on to the
# most memory that it ever used.
PAGES_AT_ONCE = 6

# BokehJS needs inline styles and data: images.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; media-src 'self'; connect-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}

_View = Callable[[Request, Visit], Response]


def create_app(catalog: Catalog, keys: Keys, password_file: Path) -> Starlette:
    views: dict[str, _View] = {path: partial(_page, build) for path, build in PAGES.items()}
    guarded = [
        *_routes({**views, "figures": _figures}, PAGES_AT_ONCE),
        *_routes({"version": _version}, at_once=2),
        *_routes({"metrics": _metrics}, at_once=1),
    ]
    public = [Route(f"/{name}", partial(_asset, name)) for name in assets()]
    gate = Middleware(Gate, keys, password_file, {route.path for route in public})
    app = Starlette(
        routes=guarded + public,
        middleware=[Middleware(_frame), gate],
        exception_handlers={404: _no_such_page},
    )
    app.state.catalog, app.state.guard = catalog, Guard()
    return app


def _routes(views: dict[str, _View], at_once: int) -> list[Route]:
    """They share some threads, and wait for no others."""
    threads = CapacityLimiter(at_once)

    async def endpoint(view: _View, request: Request) -> Response:
        answer = partial(_answer, view, request)  # Ctrl-C does not wait for it.
        return await to_thread.run_sync(answer, abandon_on_cancel=True, limiter=threads)

    return [Route(f"/{path}", partial(endpoint, view)) for path, view in views.items()]


def _frame(app: ASGIApp) -> ASGIApp:
    """Drop the prefix that a proxy may have left on, and give every response its headers."""

    async def framed(scope: Scope, receive: Receive, send: Send) -> None:
        flat = {**scope, "path": "/" + scope["path"].rpartition("/")[2]}
        await app(flat, receive, messages.with_headers(send, _HEADERS))

    return framed


def _answer(view: _View, request: Request) -> Response:
    query = messages.parse_query(request.scope["query_string"])
    query.pop("token", None)  # Or it would be in the page's links.
    try:
        return view(request, Visit(request.app.state.catalog, query))
    except Exception as error:  # noqa: BLE001
        failure = explain(error, request.scope["path"], request.app.state.guard)
        return messages.error_page(request, failure)


def _page(build: PageBuilder, request: Request, visit: Visit) -> Response:
    # Taken first, so that what arrives while the page is built brings an update.
    version = visit.catalog.version(visit.texts("run"))
    page = build(visit)
    if isinstance(page, Path):
        path = visit.catalog.inside(page)
        if not path.is_file():
            raise PageError(f"There is no file {page.name}.", 404)
        path.open("rb").close()  # Once the response has begun, it is too late for an error.
        return FileResponse(path)
    return messages.html(request, page.template, {**page.values, "version": version}, visit)


def _figures(request: Request, visit: Visit) -> Response:
    if len(keys := visit.texts("chart")) > MAX_CHARTS:
        raise PageError(f"Ask for at most {MAX_CHARTS} charts at once, not {len(keys)}.")
    of_page = Visit(visit.catalog, {k: v for k, v in visit.query.items() if k != "chart"})
    figures = b",".join(_figure(of_page, key, request.app.state.guard) for key in keys)
    return messages.respond(request, b"[%s]" % figures, "application/json")


def _figure(visit: Visit, key: str, guard: Guard) -> bytes:
    try:
        return to_json(build_chart(visit, key))
    except Exception as error:  # noqa: BLE001
        cause = str(explain(error, f"the chart {key}", guard))
        kind, _, name = key.partition(":")
        return to_json(Lines(title=printable(name or kind), curves=[], empty=printable(cause)))


def _version(request: Request, visit: Visit) -> Response:
    return PlainTextResponse(visit.catalog.version(visit.texts("run")))


def _metrics(request: Request, visit: Visit) -> Response:
    body = prometheus.exposition(visit.catalog, request.app.state.guard)
    return messages.respond(request, body, prometheus.MEDIA_TYPE)


def _asset(name: str, request: Request) -> Response:
    asset, encoding = assets()[name], messages.encoding_for(request)
    headers = messages.encoding_headers(encoding)
    if request.query_params.get("v") == asset.digest:
        headers["cache-control"] = "max-age=31536000, immutable"
    return Response(_asset_body(name, encoding), headers=headers, media_type=asset.media_type)


@cache
def _asset_body(name: str, encoding: messages.Encoding) -> bytes:
    return messages.compress(assets()[name].text.encode(), encoding)


def _no_such_page(request: Request, error: Exception) -> Response:
    advice = "There is no such page. If this is a proxy's prefix, end the address with a slash."
    return messages.error_page(request, PageError(advice, 404))
