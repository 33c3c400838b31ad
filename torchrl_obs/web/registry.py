"""The dashboard's pages, and the charts that a page fetches and zooms."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_obs.web.errors import PageError
from torchrl_obs.web.figures import Figure
from torchrl_obs.web.visit import Visit


class Page(NamedTuple):
    """A file in ``templates``, and the values for it."""

    template: str
    values: dict[str, Any]


# A path is a file to send as it is, such as a film.
PageBuilder = Callable[[Visit], Page | Path]
ChartBuilder = Callable[[Visit, str], Figure]

PAGES: dict[str, PageBuilder] = {}
CHARTS: dict[str, ChartBuilder] = {}


def page(path: str) -> Callable[[PageBuilder], PageBuilder]:
    """Serve a function at ``path``. That has no slash, so that links can be relative."""
    return lambda build: PAGES.setdefault(path, build)


def chart(kind: str) -> Callable[[ChartBuilder], ChartBuilder]:
    """Let templates show ``chart(kind, name)``. The function gets the page's visit and ``name``."""
    return lambda build: CHARTS.setdefault(kind, build)


def build_chart(visit: Visit, key: str) -> Figure:
    """The figure for ``KIND:NAME``."""
    kind, _, name = key.partition(":")
    if kind not in CHARTS:
        raise PageError(f"There is no chart of the kind {kind!r}.", 404)
    return CHARTS[kind](visit, name)
