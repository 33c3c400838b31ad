"""Reduce a series to what a chart can show, without hiding a spike or a NaN."""

import numpy as np

from torchrl_obs.web.figures.kinds import Curve, Window

BUCKETS = 500


def curve(
    name: str,
    x: np.ndarray,
    y: np.ndarray,
    window: Window | None = None,
    spread: np.ndarray | None = None,
    buckets: int = BUCKETS,
) -> Curve:
    """The part of a series in ``window``, with each bucket's lowest and highest point.

    Args:
        x: In rising order.
        spread: For each x, how far a band reaches to either side.

    >>> spiky = np.where(np.arange(1000) == 617, 9.0, 0.0)
    >>> thinned = curve("kl", np.arange(1000), spiky, buckets=2)
    >>> thinned.x.tolist(), thinned.y.tolist()
    ([0, 500, 617, 999], [0.0, 0.0, 9.0, 0.0])
    """
    shown = within(x, window)
    x, y = x[shown], y[shown]
    spread = None if spread is None else spread[shown]
    finite = np.isfinite(y)
    not_finite = None
    if not finite.all():
        not_finite = _spaced(x[~finite], (x[-1] - x[0]) / buckets)
        x, y = x[finite], y[finite]
        spread = None if spread is None else spread[finite]
    result = Curve(name, x, y, not_finite=not_finite)
    size = 1 if len(x) <= 2 * buckets else -(-len(x) // buckets)
    if size > 1:
        kept = _extremes(y, size)
        result.x, result.y = x[kept], y[kept]
        result.mean_x, result.mean_y = _means(x, size), _means(y, size)
    if spread is not None and (known := np.isfinite(spread)).any():
        middle, reach = _means(y[known], size), _means(spread[known], size)
        result.band_x = _means(x[known], size)
        result.low, result.high = middle - reach, middle + reach
    return result


def within(x: np.ndarray, window: Window | None) -> slice:
    """The points in ``window``, and one beyond each end, so that a line reaches the frame."""
    if window is None:
        return slice(None)
    low, high = np.searchsorted(x, window[0], "right"), np.searchsorted(x, window[1], "left")
    return slice(max(0, int(low) - 1), int(high) + 1)


def _extremes(y: np.ndarray, size: int) -> np.ndarray:
    rows = np.pad(y, (0, -len(y) % size), "edge").reshape(-1, size)
    starts = np.arange(0, len(y), size)
    ends = [0, len(y) - 1]
    return np.unique(np.concatenate([starts + rows.argmin(1), starts + rows.argmax(1), ends]))


def _means(values: np.ndarray, size: int) -> np.ndarray:
    starts = np.arange(0, len(values), size)
    counts = np.diff(starts, append=len(values))
    with np.errstate(over="ignore"):
        means: np.ndarray = np.add.reduceat(values, starts, dtype=np.float64) / counts
    return means


def _spaced(x: np.ndarray, gap: float) -> np.ndarray:
    """The first x in each stretch of length ``gap``."""
    return x if gap <= 0 else x[np.unique((x - x[0]) // gap, return_index=True)[1]]
