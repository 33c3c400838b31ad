"""The filters for steps, ranks and roles."""

from collections.abc import Iterable
from typing import TypeVar

_Key = TypeVar("_Key", int, str)


class Chosen:
    """Holds the given value or values, and with ``None`` every value.

    >>> 3 in Chosen(None), 3 in Chosen([1, 2]), "ref" in Chosen("ref_policy")
    (True, False, False)
    """

    def __init__(self, values: _Key | Iterable[_Key] | None) -> None:
        self._values: set[object] | None = None
        if values is not None:
            self._values = {values} if isinstance(values, int | str) else set(values)

    def __contains__(self, value: object) -> bool:
        return self._values is None or value in self._values
