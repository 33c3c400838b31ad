"""Tell the caller how far the work is."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Report: TypeAlias = Callable[[int, int], None] | None
Progress: TypeAlias = Callable[[str], AbstractContextManager[Report]]


def counted(items: Iterable[T], total: int, report: Report) -> Iterator[T]:
    """An item counts as done when the next is asked for."""
    if report:
        report(0, total)
    for done, item in enumerate(items, 1):
        yield item
        if report:
            report(done, total)
