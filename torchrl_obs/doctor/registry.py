"""The signatures that the doctor knows."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Literal, TypeVar

from torchrl_obs.doctor.findings import Severity, Symptom
from torchrl_obs.guard import Guard

ENTRY_POINTS = "torchrl_obs.signatures"

Check = TypeVar("Check", bound=Callable[..., Symptom | None])
Subject = Literal["learning", "speed"]


@dataclasses.dataclass(frozen=True)
class Signature:
    """A check and what :func:`signature` was told of it. ``thresholds`` has the defaults."""

    name: str
    check: Callable[..., Symptom | None]
    thresholds: Mapping[str, float]
    needs: str
    actions: tuple[str, ...]
    worst: Severity
    subject: Subject


_SIGNATURES: dict[str, Signature] = {}


def signature(
    *,
    needs: str,
    actions: Sequence[str],
    worst: Severity = "critical",
    subject: Subject = "learning",
) -> Callable[[Check], Check]:
    """Register a function from ``Observations`` to a ``Symptom`` or ``None``, under its name.

    Its keyword-only parameters are its thresholds, which a config overrides.

    Args:
        needs: What to log for it, to follow the word "Log".
        actions: Things to try.
        worst: Its highest severity. Live checks skip the signatures that could not halt.
        subject: Only findings on the same subject are taken for symptoms of one failure.
    """

    def register(check: Check) -> Check:
        import_module("torchrl_obs.doctor.signatures")  # First, so that a user's can replace one.
        parameters = inspect.signature(check).parameters.values()
        thresholds = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        name = check.__name__
        _SIGNATURES[name] = Signature(
            name, check, thresholds, needs, tuple(actions), worst, subject
        )
        return check

    return register


def signatures() -> dict[str, Signature]:
    """Every signature by name: the built-in ones, then those of other packages."""
    _load()
    return dict(_SIGNATURES)


@cache
def _load() -> None:
    from importlib.metadata import entry_points

    import_module("torchrl_obs.doctor.signatures")
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:  # noqa: BLE001
            Guard().tell(f"Could not load the signatures of {entry.value}: {error!r}")
