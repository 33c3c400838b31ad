"""The filters for steps, ranks and roles."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from torchrl_obs.profile.identity import ascend_capture, ascend_identity, is_torch_trace
from torchrl_obs.profile.problems import ProfileError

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


class Selection:
    """Some ranks of some roles."""

    def __init__(
        self, ranks: int | Iterable[int] | None, roles: str | Iterable[str] | None
    ) -> None:
        self._ranks, self._roles = Chosen(ranks), Chosen(roles)

    def has(self, role: str, rank: int) -> bool:
        return role in self._roles and rank in self._ranks

    def may_have(self, path: Path) -> bool:
        """False for a file that is known to be another's without reading it."""
        with suppress(ProfileError):  # Its parser says why.
            if capture := ascend_capture(path):
                return self.has(*ascend_identity(capture))
        return path.parent.name in self._roles or not is_torch_trace(path)
