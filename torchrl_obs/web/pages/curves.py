"""The charts of one run's signals and metrics."""

import numpy as np

from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.signals import COMPONENT_PREFIX
from torchrl_obs.text import shorten
from torchrl_obs.web.figures import Curve, Lines
from torchrl_obs.web.figures.thinning import BUCKETS, curve
from torchrl_obs.web.labels import Label, metric_unit, signal_label
from torchrl_obs.web.marks import onset_marks
from torchrl_obs.web.registry import chart
from torchrl_obs.web.series import (
    NOTHING,
    metric_series,
    rollout_series,
    signal_series,
    signal_sources,
    step_extent,
)
from torchrl_obs.web.visit import Visit

MOST_BUCKETS = 2000
MOST_COMPONENTS = 10
_LONGEST_NAME, _LONGEST_NOTE = 200, 500


@chart("signal")
def signal_chart(visit: Visit, name: str) -> Lines:
    signals, sources = signal_series(visit.run), signal_sources(visit.run)
    series, label = signals.get(name, NOTHING), signal_label(name, sources)
    spread = None
    if name == "reward_mean":
        known = signals if "reward_std" in signals else rollout_series(visit.run)
        spread = _at(series.steps, known["reward_std"]) if "reward_std" in known else None
    drawn = _curve(visit, name, label.title, series, spread)
    note = ", ".join(sources.get(name, ["from the rollouts"]))
    if drawn.band_x is not None:
        note += " ± " + ", ".join(sources.get("reward_std", ["the rollouts' standard deviation"]))
    return _lines(visit, name, label, [drawn], note)


@chart("derived")
def derived_chart(visit: Visit, name: str) -> Lines:
    """A signal that the run did not log, from its rollouts."""
    label, series = signal_label(name), rollout_series(visit.run).get(name, NOTHING)
    drawn = _curve(visit, name, label.title, series)
    figure = _lines(visit, name, label, [drawn], "from the rollouts")
    figure.empty = "The run logs no such metric, and no two rewarded rollouts share a group."
    return figure


@chart("components")
def components_chart(visit: Visit, _: str) -> Lines:
    signals = signal_series(visit.run)
    prefix = COMPONENT_PREFIX
    names = [name for name in signals if name.startswith(prefix)]
    curves = [
        _curve(visit, prefix, name.removeprefix(prefix), signals[name], share=len(names))
        for name in names[:MOST_COMPONENTS]
    ]
    for place, each in enumerate(curves):
        each.color = place
    note = "mean of each" if len(curves) == len(names) else f"{len(curves)} of {len(names)}"
    return _lines(visit, prefix, Label("Reward by component"), curves, note)


@chart("metric")
def metric_chart(visit: Visit, name: str) -> Lines:
    drawn = curve(name, *metric_series(visit.run, name), visit.window(_axis(visit, name)))
    return _lines(visit, name, Label(name, metric_unit(name)), [drawn])


def _curve(
    visit: Visit,
    name: str,
    title: str,
    series: Series,
    spread: np.ndarray | None = None,
    share: int = 1,
) -> Curve:
    """A report asks for more buckets, since it cannot fetch detail."""
    buckets = min(MOST_BUCKETS, max(BUCKETS, (visit.integer("buckets") or 0) // share))
    window = visit.window(_axis(visit, name))
    return curve(shorten(title, _LONGEST_NAME), *series, window, spread, buckets)


def _axis(visit: Visit, name: str) -> str:
    """Where metrics count different things, one range would squeeze most of them to a sliver."""
    return "steps" if visit.run.run.shares_an_axis else f"steps.{name}"


def _lines(visit: Visit, name: str, label: Label, curves: list[Curve], note: str = "") -> Lines:
    extent = step_extent(visit.run)
    if not visit.run.run.shares_an_axis:
        steps = (signal_series(visit.run).get(name) or metric_series(visit.run, name)).steps
        extent = (int(steps[0]), int(steps[-1])) if len(steps) else extent
    return Lines(
        title=label.title,
        unit=label.unit,
        note=shorten(note, _LONGEST_NOTE),
        curves=curves,
        axis=_axis(visit, name),
        x_label="step",
        extent=extent,
        marks=onset_marks(visit.run, name),
        link=visit.step_link(),
        empty="It has no values in view.",
    )


def _at(steps: np.ndarray, series: Series) -> np.ndarray:
    """Its values at these steps, and NaN where it has none."""
    if np.array_equal(steps, series.steps):
        return series.values
    places = np.searchsorted(series.steps, steps).clip(max=len(series.steps) - 1)
    return np.where(series.steps[places] == steps, series.values[places], np.nan)
