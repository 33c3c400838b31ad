"""How rewards, advantages or lengths are spread, at each step of a run."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from torchrl_obs.run.rollouts import columns
from torchrl_obs.run.rollouts.blocks import Block
from torchrl_obs.run.storage.segments import EVERY_STEP, StepRange

_MOST_LEVELS, _BINS, _SAMPLE = 8, 24, 1024
# A value is an outlier this many times the width of the middle 90% beyond that middle.
_FENCE = 3.0
# Beyond it, the distance between two values may overflow.
_LARGEST = 1e300


class Bins(NamedTuple):
    """Bins of equal width, or where only a few values occur, one bin for each.

    Attributes:
        levels: Those values, in rising order.
        clipped: There are outliers beyond the edges, which count in the outermost bins.
    """

    edges: np.ndarray
    levels: np.ndarray | None
    clipped: bool

    @property
    def size(self) -> int:
        return len(self.edges) - 1 if self.levels is None else len(self.levels)

    def of(self, values: np.ndarray) -> np.ndarray:
        """The bin of each of these finite values."""
        if self.levels is not None:
            return self.levels.searchsorted(values)
        low, high = self.edges[[0, -1]]
        # The nudge puts 0.3 in the bin that starts at 0.3, however each was rounded.
        scaled = (values.clip(low, high) - low) / (high - low) * self.size + 1e-5
        found: np.ndarray = np.minimum(scaled.astype(np.intp), self.size - 1)
        return found


class Distribution(NamedTuple):
    """``counts`` has a row for each bin, and a column for each ``width`` steps from ``start``.

    Attributes:
        not_finite: The step of each value that is NaN or infinite, and so in no bin.
    """

    bins: Bins
    counts: np.ndarray
    start: float
    width: int
    not_finite: np.ndarray


class _Outline(NamedTuple):
    finite: int
    low: float
    high: float
    sample: np.ndarray
    levels: np.ndarray | None
    not_finite: np.ndarray


def distribution(
    blocks: Sequence[Block], name: str, steps: StepRange = EVERY_STEP, most_columns: int = 160
) -> Distribution | None:
    """The bins suit all the blocks, so that they stay as one zooms. ``None`` without any value."""
    outlines = [b.remembered(f"outline of {name}", partial(_outline, b, name)) for b in blocks]
    not_finite = np.concatenate([np.empty(0, np.int64), *(o.not_finite for o in outlines)])
    if not len(not_finite) and not any(outline.finite for outline in outlines):
        return None
    bins = _bins([outline for outline in outlines if outline.finite])
    first, last, cadence = _covered(columns.all_steps(blocks), steps)
    width = cadence * math.ceil(((last - first) // cadence + 1) / most_columns)
    origin = first - cadence // 2  # So that a step lies in the middle of its column.
    size = (last - origin) // width + 1
    counts = np.zeros(bins.size * size, np.int64)
    for block in blocks:
        own = columns.distinct_steps(block)
        if len(own) and own[0] <= last and own[-1] >= first:
            at, values = columns.numbers(block)["step"], _values(block, name)
            kept = np.isfinite(values) & (at >= first) & (at <= last)
            if not kept.all():
                at, values = at[kept], values[kept]
            cells = bins.of(values) * size + (at - origin) // width
            counts += np.bincount(cells, minlength=len(counts))
    not_finite = not_finite[(not_finite >= first) & (not_finite <= last)]
    return Distribution(bins, counts.reshape(-1, size), first - cadence / 2, width, not_finite)


def _values(block: Block, name: str) -> np.ndarray:
    return np.ascontiguousarray(columns.numbers(block)[name], np.float64)


def _covered(logged: np.ndarray, steps: StepRange) -> tuple[int, int, int]:
    """The first and last step to show, one beyond each end, and the usual gap between two."""
    low, high = logged.searchsorted(steps.low, "right"), logged.searchsorted(steps.high, "left")
    logged = logged[max(0, low - 1) : high + 1]
    gaps = np.diff(logged)
    cadence = np.partition(gaps, (len(gaps) - 1) // 2)[(len(gaps) - 1) // 2] if len(gaps) else 1
    return int(logged[0]), int(logged[-1]), int(cadence)


def _outline(block: Block, name: str) -> _Outline:
    numbers, values = columns.numbers(block), _values(block, name)
    is_finite = np.isfinite(values)
    is_logged = numbers[columns.LOGGED[name]] if name in columns.LOGGED else is_finite
    not_finite, values = numbers["step"][is_logged & ~is_finite], np.sort(values[is_finite])
    if not len(values):
        return _Outline(0, math.nan, math.nan, values, None, not_finite)
    levels = values[np.concatenate([[True], values[1:] != values[:-1]])]
    sample = values[np.linspace(0, len(values) - 1, min(_SAMPLE, len(values))).astype(int)]
    few = levels if len(levels) <= _MOST_LEVELS else None
    return _Outline(len(values), values[0], values[-1], sample, few, not_finite)


def _bins(outlines: list[_Outline]) -> Bins:
    if not outlines:
        return Bins(np.array([0.0, 1.0]), None, False)
    lowest, highest = min(o.low for o in outlines), max(o.high for o in outlines)
    weights = [np.full(len(o.sample), o.finite / len(o.sample)) for o in outlines]
    sample = np.concatenate([outline.sample for outline in outlines]).clip(-_LARGEST, _LARGEST)
    low, high = np.quantile(sample, [0.05, 0.95], method="inverted_cdf", weights=np.hstack(weights))
    reach = _FENCE * (high - low) or math.inf
    inside = sample[(sample >= low - reach) & (sample <= high + reach)]
    edges = _edges(float(inside.min()), float(inside.max()))
    few = [outline.levels for outline in outlines if outline.levels is not None]
    if len(few) == len(outlines) and len(levels := np.unique(np.hstack(few))) <= _MOST_LEVELS:
        return Bins(edges, levels, False)
    return Bins(edges, None, bool(inside.min() > lowest or inside.max() < highest))


def _edges(low: float, high: float) -> np.ndarray:
    """Round numbers.

    >>> _edges(0.03, 1.18)[[0, 1, -1]].round(9).tolist()
    [0.0, 0.05, 1.2]
    """
    least = max((high - low) / _BINS, max(abs(low), abs(high)) * 1e-9, 1 / _LARGEST)
    power = 10.0 ** math.floor(math.log10(least))
    width = next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor >= least)
    first = math.floor(low / width)
    return np.arange(first, max(first + 1, math.ceil(high / width)) + 1) * width
