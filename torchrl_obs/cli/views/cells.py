"""Small pieces that several views show."""

import math
from collections.abc import Sequence
from typing import Any

from torchrl_obs.cli.screen import Styled
from torchrl_obs.run.strict_json import to_json

NOT_FINITE = "!"
_BARS = "▁▂▃▄▅▆▇█"
_STATUS_STYLES = {
    "unknown": "dim",
    "running": "cyan",
    "finished": "green",
    "cancelled": "yellow",
    "halted": "yellow",
}


def status(name: str) -> Styled:
    return Styled(name, _STATUS_STYLES.get(name, "red"))


def percent_done(run: dict[str, Any]) -> str | None:
    if run["step"] is None or not run["total_steps"]:
        return None
    return f"{100 * run['step'] // run['total_steps']}%"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def sparkline(points: Sequence[float | None], low: float, high: float) -> Styled:
    """A bar per point, on a scale from ``low`` to ``high``.

    >>> sparkline([0, 1, None, math.nan, 7], 0, 7).text
    '▁▂ !█'
    """
    if not math.isfinite(low + high):
        finite = [point for point in points if point is not None and math.isfinite(point)]
        low, high = min(finite, default=0), max(finite, default=0)
    span = high / 2 - low / 2  # Halved, so that it cannot overflow.

    def bar(point: float | None) -> str:
        if point is None:
            return " "
        if not math.isfinite(point):
            return NOT_FINITE
        return _BARS[round((point / 2 - low / 2) / span * (len(_BARS) - 1)) if span else 0]

    return Styled("".join(map(bar, points)), "blue", NOT_FINITE, "bold red")


def ending(status: str, error: str) -> tuple[str, Styled]:
    """The label and the text of why a run ended. A halt or a cancel is no error."""
    label, style = ("reason", "yellow") if status in ("halted", "cancelled") else ("error", "red")
    return label, Styled(error.rstrip(), style)
