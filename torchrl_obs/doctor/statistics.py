"""Statistics that judge a curve against its own noise. Each takes time linear in its length."""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_MAD_TO_STD = 1.4826
# Smoothing and reused batches make neighbours alike, so noise is also measured this far apart.
_LAG = 4
_MOST_STRETCHES = 24
_OUTLIER_SIGMAS = 20


class Level(NamedTuple):
    """The mean of some consecutive points, and its standard error."""

    first_step: int
    last_step: int
    points: int
    mean: float
    error: float

    def sigmas_above(self, other: "Level") -> float:
        """The difference of the means in standard errors. It is 0 where only rounding differs."""
        rounding = 1e-6 * max(abs(self.mean), abs(other.mean))
        error = max(math.hypot(self.error, other.error), rounding)
        return (self.mean - other.mean) / error if error else 0.0


class Curve:
    """The finite values of one signal, in step order.

    >>> curve = Curve(np.arange(40), np.repeat([1.0, 3.0], 20) + np.tile([-0.1, 0.1], 20))
    >>> [(level.first_step, round(level.mean, 2)) for level in curve.stretches]
    [(0, 1.0), (20, 3.0)]
    """

    def __init__(self, steps: NDArray[np.int64], values: Values, name: str = "") -> None:
        finite = np.isfinite(values)
        if not finite.all():
            steps, values = steps[finite], values[finite]
        self.steps, self.values, self.name = steps, values, name

    def __len__(self) -> int:
        return len(self.values)

    def with_values(self, values: NDArray[np.float64 | np.bool_]) -> "Curve":
        return Curve(self.steps, values.astype(np.float64, copy=False), self.name)

    def index(self, step: float) -> int:
        """The position of the first point at or after ``step``."""
        return int(self.steps.searchsorted(step))

    def since(self, step: float) -> Values:
        """The values from ``step`` on, or the last one if there are none."""
        return self.values[min(self.index(step), len(self) - 1) :]

    def at(self, steps: NDArray[np.int64]) -> Values:
        """The latest value at each of ``steps``, and the first value before there was one."""
        if np.array_equal(steps, self.steps):
            return self.values.copy()
        return self.values[np.maximum(self.steps.searchsorted(steps, "right") - 1, 0)]

    @cached_property
    def noise(self) -> float:
        return noise(self.values)

    def level(self, start: int, stop: int) -> Level:
        """Of the points from ``start`` up to ``stop``. A spike among them widens the error."""
        values = self.values[start:stop]
        points, mean = len(values), float(values.sum()) / len(values)
        deviations = values - mean
        spread = max(self.noise, math.sqrt(float(np.square(deviations).sum()) / points))
        first, last = int(self.steps[start]), int(self.steps[start + points - 1])
        return Level(first, last, points, mean, spread / math.sqrt(points))

    @cached_property
    def stretches(self) -> list[Level]:
        """The curve as a staircase, with a stair wherever its mean shifts beyond the noise."""
        sums = np.concatenate([[0.0], np.cumsum(self.values - self.values[0])])
        # The best of n splits of pure noise gains about 2 log n variances.
        least_gain = (2 * math.log(len(self)) + 4) * self.noise**2
        shortest = min(4, max(2, len(self) // 8))

        def candidate(start: int, stop: int) -> tuple[float, int, int, int]:
            gain, split = _best_split(sums[start : stop + 1], shortest)
            return gain, start, start + split, stop

        # Best first, so that a long climb does not use up the stairs before a short collapse.
        edges, pending = [0, len(self)], [candidate(0, len(self))]
        while len(edges) <= _MOST_STRETCHES and (best := max(pending))[0] > least_gain:
            _, start, split, stop = best
            edges.append(split)
            pending.remove(best)
            pending += [candidate(start, split), candidate(split, stop)]
        edges.sort()
        return [self.level(start, stop) for start, stop in itertools.pairwise(edges)]

    @cached_property
    def medians(self) -> "Curve":
        """The medians of blocks of points, each at its last step. No spike moves them."""
        size = min(len(self), max(3, math.isqrt(len(self))))
        blocks = np.sort(self.values[: len(self) // size * size].reshape(-1, size))
        middle = (blocks[:, size // 2] + blocks[:, (size - 1) // 2]) / 2
        return Curve(self.steps[size - 1 :: size], middle, self.name)


def quantile(values: Values, share: float) -> float:
    """The value with that share of the others below it, at a tenth of ``np.quantile``'s cost."""
    rank = int(share * (len(values) - 1))
    return float(np.partition(values, rank)[rank])


def median(values: Values) -> float:
    return quantile(values, 0.5)


def noise(values: Values) -> float:
    """The standard deviation around the trend, from differences, so that no trend is fitted.

    >>> round(noise(np.arange(1000) + np.random.default_rng(0).normal(0, 2, 1000)))
    2
    """
    if len(values) < 3:
        return 0.0
    changes = values[1:] - values[:-1]
    sizes = np.abs(changes - changes.mean())
    # Spikes and jumps are capped, not dropped: rare successes are all the noise of a hard task.
    capped = np.minimum(sizes, 2 * quantile(sizes, 0.9) or math.inf)
    spread = math.sqrt(float(np.square(capped).sum()) / len(capped))
    if len(values) >= 8 * _LAG:
        changes = values[_LAG:] - values[:-_LAG]
        spread = max(spread, _MAD_TO_STD * median(np.abs(changes - median(changes))))
    return spread / math.sqrt(2)


def without_outliers(curve: Curve) -> Curve:
    """Single points that lie far beyond the noise take the value of a neighbour."""
    left, middle, right = curve.values[:-2], curve.values[1:-1], curve.values[2:]
    between = np.clip(middle, np.minimum(left, right), np.maximum(left, right))
    is_outlier = np.abs(middle - between) > _OUTLIER_SIGMAS * curve.noise
    if not is_outlier.any():
        return curve
    values = curve.values.copy()
    values[1:-1][is_outlier] = between[is_outlier]
    return curve.with_values(values) if np.ptp(values) else curve  # A lone success is no fault.


def correlation(first: Values, second: Values) -> float:
    """Pearson's, and 0 where one side is constant."""
    first, second = first - first.mean(), second - second.mean()
    scale = math.sqrt(float(np.square(first).sum() * np.square(second).sum()))
    return float((first * second).sum()) / scale if scale else 0.0


def confidence(evidence: float, least: float) -> float:
    """0.6 for the least evidence that counts, 0.8 for twice that, and never above 0.99."""
    return round(min(0.99, max(0.5, 1 - 0.4 * least / evidence)), 2) if evidence > 0 else 0.5


def _best_split(sums: Values, shortest: int) -> tuple[float, int]:
    """The most squared error that one split removes, and where. ``sums`` is cumulative."""
    points = len(sums) - 1
    if points < 2 * shortest:
        return 0.0, 0
    left = np.arange(shortest, points - shortest + 1, dtype=np.float64)
    inner = sums[shortest : points - shortest + 1] - sums[0]
    gains = (inner - left * ((sums[-1] - sums[0]) / points)) ** 2 / (left * (points - left))
    best = int(gains.argmax())
    return float(gains[best]) * points, best + shortest
