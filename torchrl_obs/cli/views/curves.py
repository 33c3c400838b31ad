"""Sparklines that show where something began."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from torchrl_obs.cli.screen import Styled
from torchrl_obs.cli.views.cells import sparkline

Points = Sequence[float]

# On a linear scale, growth by more than this would seem to begin long after it did.
_LOG_SCALE_RATIO = 50


class Sparklines(NamedTuple):
    """``onset`` is the position of the first bar that is marked."""

    lines: list[Styled]
    low: float
    high: float
    is_log: bool
    onset: int


def sparklines(
    trends: Sequence[Points], steps: Sequence[int], onset_step: int, style: str
) -> Sparklines:
    """On one scale, and in ``style`` from the onset on. ``steps`` are where the bars start.

    >>> drawn = sparklines([[1, 1, 10, 1000]], [0, 10, 20, 30], 25, "red")
    >>> drawn.lines[0].text, drawn.is_log, drawn.onset
    ('▁▁▃█', True, 2)
    """
    finite = [p for points in trends for p in points if math.isfinite(p)]
    low, high = min(finite, default=math.nan), max(finite, default=math.nan)
    positive = sorted(point for point in finite if point > 0) or [math.nan]
    is_log = low >= 0 and high > _LOG_SCALE_RATIO * positive[len(positive) // 4]
    onset = max(0, bisect_right(steps, onset_step) - 1)

    def scaled(point: float) -> float:
        return math.log(max(point, positive[0])) if is_log and math.isfinite(point) else point

    def line(points: Points) -> Styled:
        bars = sparkline(list(map(scaled, points)), scaled(low), scaled(high))
        return bars._replace(mark=f"(?<=^.{{{onset}}}).+", mark_style=style)

    return Sparklines(list(map(line, trends)), low, high, is_log, onset)
