"""Turn a template into a page of the dashboard, or into one file that needs nothing else."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import jinja2
from markupsafe import Markup

from torchrl_obs.formats import ago, counted, duration, moment, number, percent, size
from torchrl_obs.text import printable
from torchrl_obs.web.assets import assets
from torchrl_obs.web.figures import Figure, to_json

if TYPE_CHECKING:
    from torchrl_obs.web.visit import Visit

_Function = TypeVar("_Function", bound=Callable[..., Any])


def render(template: str, values: dict[str, Any], visit: "Visit | None" = None) -> str:
    """A page for the server, which fetches its scripts and charts."""
    return _environment().get_template(template).render(values, visit=visit, standalone=False)


def render_standalone(template: str, values: dict[str, Any], visit: "Visit | None" = None) -> str:
    """A page that holds its scripts and figures. Only ``chart`` needs a ``visit``."""
    return _environment().get_template(template).render(values, visit=visit, standalone=True)


def prepare(*templates: str) -> None:
    """Compile these templates, or all, now, while there is nothing else to do."""
    for template in templates or _environment().list_templates():
        _environment().get_template(template)


def template_function(function: _Function) -> _Function:
    """Let every template call this function by its name."""
    _environment().globals[function.__name__] = function
    return function


def is_own_page(path: Path) -> bool:
    """Whether a file is a page that was written earlier, which a new one may replace."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'<meta name="generator" content="torchrl_obs">' in file.read(256)


def web_link(address: str | None) -> str | None:
    """``address``, if it is http or https.

    >>> web_link("javascript:alert(1)"), web_link("https://jobs.example/7")
    (None, 'https://jobs.example/7')
    """
    try:
        return address if address and urlsplit(address).scheme in ("http", "https") else None
    except ValueError:
        return None


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    filters = (ago, counted, duration, moment, number, percent, size, web_link)
    environment.filters.update({function.__name__: function for function in filters})
    environment.globals.update(assets=assets, figure=_figure, chart=_chart, url=_url)
    return environment


def _url(page: str, /, **query: object) -> str:
    from torchrl_obs.web.visit import url  # A profile's page needs no runs.

    return url(page, **query)


def _figure(figure: Figure, key: str = "") -> Markup:
    # Only a < can end a script early, and JSON has it only in strings.
    data = Markup(to_json(figure).decode().replace("<", "\\u003c"))
    slot = '<figure class="figure" data-figure="{}"><script type="application/json">{}</script>'
    return Markup(slot + "</figure>").format(printable(key or figure.title), data)


@jinja2.pass_context
def _chart(context: jinja2.runtime.Context, kind: str, name: str = "") -> Markup:
    from torchrl_obs.web.registry import build_chart

    key = f"{kind}:{name}"
    if context["standalone"]:
        return _figure(build_chart(context["visit"], key), key)
    slot = Markup('<figure class="figure" data-figure="{}" data-query="{}"></figure>')
    return slot.format(printable(key), _url("", chart=key)[1:])
