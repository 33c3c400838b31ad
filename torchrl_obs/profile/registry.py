"""Parsers, checks and views. Each is one function, under one of these decorators."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

Matcher = Callable[[Path], bool]
View = Callable[[Any, BinaryIO], None]

_Parse = TypeVar("_Parse", bound=Callable[[Path], Any])
_Check = TypeVar("_Check", bound=Callable[[Path], Iterable[str]])
_View = TypeVar("_View", bound=View)


class Parser(NamedTuple):
    format: str
    matches: Matcher
    parse: Callable[[Path], Any]
    fallback: bool


class Check(NamedTuple):
    format: str
    matches: Matcher
    run: Callable[[Path], Iterable[str]]


# By the command that they serve, and then by format or by suffix.
PARSERS: defaultdict[str, dict[str, Parser]] = defaultdict(dict)
VIEWS: defaultdict[str, dict[str, View]] = defaultdict(dict)
CHECKS: list[Check] = []


def is_built_in(function: Callable[..., Any]) -> bool:
    """Ours are registered when a command first needs them, and must not displace a user's then."""
    return str(getattr(function, "__module__", "")).startswith("torchrl_obs.")


def parser(
    command: str, format: str, matches: Matcher, fallback: bool = False
) -> Callable[[_Parse], _Parse]:
    """Let ``command`` read the files that ``matches`` accepts.

    The function gets a file's path, perhaps in another process. If it raises, the file is named
    and skipped.

    Args:
        command: ``timeline``, ``experts`` or ``memory``.
        format: The format's name, as users are told it.
        matches: Sees every file, so it should read no more than the start of one.
        fallback: The format is one that the command also writes. It is read only where there is
            nothing else, or a result saved beside its sources would count twice.
    """

    def register(parse: _Parse) -> _Parse:
        if format not in PARSERS[command] or not is_built_in(parse):
            PARSERS[command][format] = Parser(format, matches, parse, fallback)
        return parse

    return register


def check(format: str, matches: Matcher) -> Callable[[_Check], _Check]:
    """Let ``profile check`` run a function on each file that ``matches`` accepts.

    The function yields a sentence for each problem. What it raises is one more.
    """

    def register(run: _Check) -> _Check:
        CHECKS.append(Check(format, matches, run))
        return run

    return register


def view(command: str, suffix: str) -> Callable[[_View], _View]:
    """Let a function write the result of ``command`` to a file whose name ends in ``suffix``."""

    def register(write: _View) -> _View:
        if suffix not in VIEWS[command] or not is_built_in(write):
            VIEWS[command][suffix] = write
        return write

    return register
