"""Reduce a series to a few points that still show its spikes and its NaNs."""

import numpy as np

from torchrl_obs.recording.metric_frames import Series

# A value is a spike when it lies this many times a bucket's usual range from its surroundings.
_SPIKE_RANGES = 2


def bucket_starts(steps: np.ndarray, count: int) -> np.ndarray:
    """The first step of each of at most ``count`` buckets that share ``steps`` evenly."""
    count = min(count, len(steps))
    return steps[np.arange(count) * len(steps) // max(count, 1)]


def trend(series: Series, starts: np.ndarray) -> list[float | None]:
    """For each bucket its mean, or its spike, or a value that is not finite. ``None`` if empty.

    >>> values = np.array([1, 3, 1, 90, 1, 3, np.nan, 1, 1, 3])
    >>> trend(Series(np.arange(10), values), starts=np.arange(0, 12, 2))
    [2.0, 90.0, 2.0, nan, 2.0, None]
    """
    edges = np.searchsorted(series.steps, starts)
    edges[0] = 0
    sizes = np.diff(edges, append=len(series.steps))
    filled = np.flatnonzero(sizes)
    with np.errstate(all="ignore"):
        low, high, total = (
            reduction.reduceat(series.values, edges[filled])
            for reduction in (np.minimum, np.maximum, np.add)
        )
        points = total / sizes[filled]
        finite = np.isfinite(low) & np.isfinite(high)
        if finite.any():
            points[finite] = _mean_or_spike(low[finite], high[finite], points[finite])
    by_bucket = dict(zip(filled.tolist(), points.tolist(), strict=True))
    return [by_bucket.get(bucket) for bucket in range(len(starts))]


def _mean_or_spike(low: np.ndarray, high: np.ndarray, mean: np.ndarray) -> np.ndarray:
    mean = mean.clip(low, high)  # A sum can round, or overflow.
    middle = np.arange(len(mean)).clip(1, len(mean) - 2)
    nearest_three = mean.take([middle - 1, middle, middle + 1], mode="clip")
    surroundings = np.sort(nearest_three, axis=0)[1]
    extreme = np.where(high - surroundings >= surroundings - low, high, low)
    usual_range = np.sort(high - low)[(len(mean) - 1) // 2]
    return np.where(np.abs(extreme - surroundings) > _SPIKE_RANGES * usual_range, extreme, mean)
