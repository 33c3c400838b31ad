"""The routes. All are flat, so that relative links work behind any path prefix."""

from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qs

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

import torchrl_obs.web.pages  # noqa: F401
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.web.assets import assets
from torchrl_obs.web.catalog import Catalog
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.figures import Figure, Lines, to_json
from torchrl_obs.web.registry import PAGES, PageBuilder, build_chart
from torchrl_obs.web.render import render
from torchrl_obs.web.visit import Visit


def create_app(catalog: Catalog) -> Starlette:
    routes = [Route(f"/{path}", partial(_page, build)) for path, build in PAGES.items()]
    routes += [Route("/figures", _figures), Route("/version", _version)]
    routes += [
        Route(f"/{name}", partial(_asset, name)) for name in ("app.js", "app.css", "bokeh.js")
    ]
    app = Starlette(routes=routes, exception_handlers={PageError: _error, RecordingError: _error})
    app.state.catalog = catalog
    return app


def _visit(request: Request) -> Visit:
    return Visit(request.app.state.catalog, parse_qs(request.url.query, errors="surrogateescape"))


def _page(build: PageBuilder, request: Request) -> Response:
    visit = _visit(request)
    version = visit.catalog.version(visit.texts("run"))
    page = build(visit)
    if isinstance(page, Path):
        return FileResponse(visit.catalog.inside(page))
    return HTMLResponse(render(page.template, {**page.values, "version": version}, visit))


def _figures(request: Request) -> Response:
    visit = _visit(request)
    figures = [_chart(visit, key) for key in visit.texts("chart")]
    return Response(to_json(figures), media_type="application/json")


def _chart(visit: Visit, key: str) -> Figure:
    try:
        return build_chart(visit, key)
    except (PageError, RecordingError) as error:
        return Lines(title=key, curves=[], empty=str(error))


def _version(request: Request) -> Response:
    visit = _visit(request)
    return PlainTextResponse(visit.catalog.version(visit.texts("run")))


def _asset(name: str, request: Request) -> Response:
    media_type = "text/css" if name.endswith(".css") else "text/javascript"
    return Response(assets()[name].text, media_type=media_type)


def _error(request: Request, error: Exception) -> Response:
    status = getattr(error, "status", 404)
    values = {"heading": HTTPStatus(status).phrase, "message": str(error)}
    return HTMLResponse(render("error.html", values), status)
