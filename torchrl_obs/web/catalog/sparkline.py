"""A curve in a few hundred bytes, to draw in a table's cell."""

from typing import NamedTuple

import numpy as np

from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.web.figures.thinning import curve

_BUCKETS = 40


class Sparkline(NamedTuple):
    """In a square from 0 to 100, with y downwards as in SVG.

    Attributes:
        line: The points of the values, or of their means where there are many.
        extremes: Then also those of each bucket's lowest and highest value.
        not_finite: The x of values that are NaN or infinite.
    """

    line: str
    extremes: str
    not_finite: list[float]
    low: float | None
    high: float | None


def sparkline(series: Series) -> Sparkline:
    """
    >>> sparkline(Series(np.arange(5), np.array([1.0, 3.0, np.nan, 2.0, 2.0])))[:3]
    ('0,100 25,0 75,50 100,50', '', [50.0])
    """
    thinned = curve("", *series, buckets=_BUCKETS)
    span = float(series.steps[0]), float(series.steps[-1])
    gaps = [] if thinned.not_finite is None else _scaled(thinned.not_finite, *span).tolist()
    if not len(thinned.y):
        return Sparkline("", "", gaps, None, None)
    low, high = float(thinned.y.min()), float(thinned.y.max())

    def points(x: np.ndarray, y: np.ndarray) -> str:
        # A line of one point is drawn only if that is repeated.
        pairs = zip(_scaled(x, *span), _scaled(y, high, low), strict=True)
        return " ".join([f"{x:g},{y:g}" for x, y in pairs] * (2 if len(x) == 1 else 1))

    if thinned.mean_x is None or thinned.mean_y is None:
        return Sparkline(points(thinned.x, thinned.y), "", gaps, low, high)
    means = points(thinned.mean_x, thinned.mean_y)
    return Sparkline(means, points(thinned.x, thinned.y), gaps, low, high)


def _scaled(values: np.ndarray, start: float, end: float) -> np.ndarray:
    length = end / 2 - start / 2  # The whole difference may overflow.
    shares = (values / 2 - start / 2) / length if length else np.full(len(values), 0.5)
    scaled: np.ndarray = (100 * shares.clip(0, 1)).round(1) + 0.0  # Adding 0 turns -0 into 0.
    return scaled
