"""What a page or a chart is asked for: the URL's query, and the runs that it may name."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar
from urllib.parse import quote, urlencode

from torchrl_obs.web.catalog import Catalog, OpenRun
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.figures import Window

_Choice = TypeVar("_Choice", bound=str)


class Visit:
    """A value that is empty counts as absent, and one that is malformed is a ``PageError``."""

    def __init__(self, catalog: Catalog, query: Mapping[str, Sequence[str]]) -> None:
        self.catalog, self.query = catalog, query

    @cached_property
    def run(self) -> OpenRun:
        """The run that ``run=`` names."""
        if not (name := self.text("run")):
            raise PageError("The address names no run.")
        return self.catalog.open(name)

    def texts(self, name: str) -> list[str]:
        return [value for value in self.query.get(name, ()) if value]

    def text(self, name: str) -> str:
        return next(iter(self.texts(name)), "")

    def choice(self, name: str, choices: Iterable[_Choice]) -> _Choice:
        """By default the first."""
        choices = list(choices)
        for choice in choices:
            if self.text(name) in ("", choice):
                return choice
        raise PageError(f"{name} must be one of {', '.join(choices)}, not {self.text(name)!r}.")

    def number(self, name: str) -> float | None:
        return _finite(name, text) if (text := self.text(name)) else None

    def integer(self, name: str) -> int | None:
        if (number := self.number(name)) is None:
            return None
        if not number.is_integer() or abs(number) > 2**53:
            raise PageError(f"{name} must be a whole number, not {self.text(name)!r}.")
        return int(number)

    def page(self, name: str, count: int, size: int) -> tuple[int, int]:
        """The page that the address names, or the nearest there is, and how many there are."""
        pages = max(1, math.ceil(count / size))
        return min(max(1, self.integer(name) or 1), pages), pages

    def step_link(self) -> str:
        """The ``link`` of a figure whose points lead to their steps."""
        return url("step", run=self.run.name) + "&step={x}"

    def window(self, axis: str) -> Window | None:
        """The range that the figures on this axis are zoomed to."""
        if not (text := self.text(axis)):
            return None
        first, _, last = text.partition("~")
        low, high = sorted((_finite(axis, first), _finite(axis, last)))
        return low, high

    def changed(self, **changes: object) -> str:
        """The address of this page with some values changed. ``None`` removes one."""
        return url("", **{**self.query, **changes})


def url(page: str, /, **query: object) -> str:
    """An address relative to any page, so that it works behind a path prefix.

    >>> url("compare", run=["a b", "c/d"], metric=None)
    'compare?run=a%20b&run=c/d'
    """
    given = {name: value for name, value in query.items() if value is not None}
    encoded = urlencode(given, doseq=True, safe="/~", errors="surrogateescape", quote_via=quote)
    return f"{page}?{encoded}"


def _finite(name: str, text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise PageError(f"{name} must be a number, not {text!r}.")
