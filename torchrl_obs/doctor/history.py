"""A bounded summary of all the metrics that a live run has logged."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.signals import Spelling, candidates

_FIRST, _SAMPLED, _LATEST = 16, 200, 200
_CAPACITY = _FIRST + _SAMPLED + _LATEST + 64
# A value for one of this many latest steps joins that step's point.
_OPEN_POINTS = 8
_MAX_NAMES = 10_000
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class History:
    """The first and the latest points of each signal, and an even sample of those between.

    Old points are dropped and never averaged, so that they keep the noise of the new ones.

    Args:
        signals: The metric to read a signal from, where it is not the usual one.
    """

    def __init__(self, signals: Mapping[str, str]) -> None:
        self._chosen = {signal: [Spelling(name)] for signal, name in signals.items()}
        self._traces: dict[str, _Trace | None] = {name: _Trace() for name in signals.values()}
        self._sources: Mapping[str, list[Spelling]] | None = None

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        if not self._traces.keys() >= metrics.keys():
            self._learn_names(metrics)
        for name, value in metrics.items():
            if (trace := self._traces.get(name)) is not None:
                try:
                    trace.add(step, float(value))
                except (TypeError, ValueError, OverflowError):
                    continue  # Trainers log None and text among their numbers.

    def series(self) -> dict[str, Series]:
        """Each signal, from the best of its metrics that has a value."""
        if self._sources is None:
            taken = {metrics[0].name for metrics in self._chosen.values()}
            self._sources = {**candidates(self._traces.keys() - taken), **self._chosen}
        found = {}
        for signal, metrics in self._sources.items():
            for metric in metrics:
                if (trace := self._traces[metric.name]) is not None and trace.steps:
                    found[signal] = trace.series(metric)
                    break
        return found

    def _learn_names(self, metrics: Mapping[str, float]) -> None:
        unknown = (name for name in metrics if name not in self._traces and isinstance(name, str))
        if new := list(itertools.islice(unknown, max(0, _MAX_NAMES - len(self._traces)))):
            useful = {metric.name for found in candidates(new).values() for metric in found}
            self._traces |= {name: _Trace() if name in useful else None for name in new}
            self._sources = None


class _Trace:
    """One metric's points, in the order of their arrival."""

    def __init__(self) -> None:
        self.steps: list[int] = []
        self._sums: list[float] = []
        self._counts: list[int] = []
        self._serials: list[int] = []

    def add(self, step: int, value: float) -> None:
        steps = self.steps
        if steps and step <= steps[-1] and step in steps[-_OPEN_POINTS:]:
            point = steps.index(step, -_OPEN_POINTS)
            self._sums[point] += value
            self._counts[point] += 1
            return
        self._serials.append(self._serials[-1] + 1 if steps else 0)
        steps.append(step)
        self._sums.append(value)
        self._counts.append(1)
        if len(steps) > _CAPACITY:
            self._thin()

    def series(self, metric: Spelling) -> Series:
        # After a rollback, the abandoned points count as having come just before it.
        steps = np.minimum.accumulate(np.array(self.steps[::-1], np.int64))[::-1]
        values = np.array(self._sums) / np.array(self._counts) * metric.scale
        kept = values != 0 if metric.zero_is_missing else slice(None)
        return Series(steps[kept], values[kept])

    def _thin(self) -> None:
        # Multiples of the golden ratio spread evenly, and fall in with no period of the loop.
        serials = np.array(self._serials)
        kept = serials * _GOLDEN_RATIO % 1 < _SAMPLED / serials[-1]
        kept[:_FIRST] = kept[-_LATEST:] = True
        selectors = kept.tolist()
        for column in (self.steps, self._sums, self._counts, self._serials):
            column[:] = list(itertools.compress(column, selectors))  # type: ignore[arg-type]
