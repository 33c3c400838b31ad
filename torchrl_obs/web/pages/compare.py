"""Several runs side by side: their curves on one axis, and the settings in which they differ."""

from collections import Counter
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

from torchrl_obs.doctor.diff.configs import config_differences, leaves
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.listing import describe_status
from torchrl_obs.run.strict_json import to_json
from torchrl_obs.text import shorten
from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.catalog.digest import worst_of
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.figures import Lines
from torchrl_obs.web.figures.thinning import curve
from torchrl_obs.web.labels import MAIN_SIGNALS, Label, metric_unit, signal_label
from torchrl_obs.web.registry import Page, chart, page
from torchrl_obs.web.series import (
    NOTHING,
    metric_series,
    signal_series,
    signal_sources,
    step_extent,
)
from torchrl_obs.web.visit import Visit

# As many as the palette has colours.
MAX_COMPARED = 10
MAX_SIGNALS = 36
MAX_METRICS = 12
MAX_SETTINGS = 300

_VALUE_CHARACTERS = 1000
_IN_TABLE = ("reward_mean", "eval_reward", "entropy", "kl", "response_length")


class Compared(NamedTuple):
    """``color`` is its place in the address, and ``label`` its name without the shared folders."""

    run: OpenRun
    color: int
    label: str


@page("compare")
def compare_page(visit: Visit) -> Page:
    runs, failures = _opened(visit)
    if failures and not runs:
        raise PageError(next(iter(failures.values())), 404)
    counts = Counter(name for each in runs for name in signal_series(each.run))
    shared = [name for name, count in counts.items() if count >= min(2, len(runs))]
    signals = [*(s for s in MAIN_SIGNALS if s in shared), *sorted(set(shared) - set(MAIN_SIGNALS))]
    metrics = {
        m for each in runs for m in each.run.cached("metric names", each.run.run.metric_names)
    }
    words = visit.text("metric").casefold().split()
    found = sorted(m for m in metrics if words and all(word in m.casefold() for word in words))
    configured = [(each, config) for each in runs if (config := each.run.run.config)]
    values = {
        "names": _names(visit),
        "runs": [_row(each) for each in runs],
        "failures": failures,
        "columns": {name: signal_label(name) for name in _IN_TABLE if name in counts},
        "signals": signals[:MAX_SIGNALS],
        "metric_count": len(metrics),
        "found": found,
        "most_metrics": MAX_METRICS,
        "configured": [each for each, _ in configured],
        "differences": differing_settings([config for _, config in configured]),
        "most_settings": MAX_SETTINGS,
    }
    return Page("compare.html", values)


@chart("compared-signal")
def signal_overlay(visit: Visit, name: str) -> Lines:
    sources = (signal_sources(each.run) for each in _opened(visit)[0])
    labels = {signal_label(name, found) for found in sources if name in found}
    label = next(iter(labels)) if len(labels) == 1 else signal_label(name)
    figure = _overlay(visit, label, lambda run: signal_series(run).get(name, NOTHING))
    if len(labels) > 1:
        figure.note = f"Some log it per token, and some per sequence. {figure.note}".strip()
    return figure


@chart("compared-metric")
def metric_overlay(visit: Visit, name: str) -> Lines:
    return _overlay(visit, Label(name, metric_unit(name)), lambda run: metric_series(run, name))


def differing_settings(configs: list[dict[str, Any]]) -> dict[str, list[str | None]]:
    """For each dotted key on which any two disagree, each one's value. ``None`` if it has none.

    >>> differing_settings([{"loss": {"kl": 0.1}, "n": 8}, {"loss": {"kl": 0}, "n": 8.0}, {"n": 8}])
    {'loss.kl': ['0.1', '0', None]}
    """
    flat = [dict(leaves(config)) for config in configs]
    keys = {row["key"] for other in flat[1:] for row in config_differences(flat[0], other)}
    # Those that all runs set tell the most.
    ordered = sorted(keys, key=lambda key: (sum(key not in config for config in flat), key))
    return {key: [_text(f[key]) if key in f else None for f in flat] for key in ordered}


def _names(visit: Visit) -> list[str]:
    names = list(dict.fromkeys(visit.texts("run")))
    if len(names) > MAX_COMPARED:
        raise PageError(f"At most {MAX_COMPARED} runs can be compared, and these are {len(names)}.")
    return names


def _opened(visit: Visit) -> tuple[list[Compared], dict[str, str]]:
    """The runs, and by name why others cannot be shown."""
    names, runs, failures = _names(visit), [], {}
    folders = zip(*(name.split("/")[:-1] for name in names), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, folders)))
    for color, name in enumerate(names):
        try:
            runs.append(Compared(visit.catalog.open(name), color, name.split("/", shared)[-1]))
        except (PageError, RecordingError, OSError, ImportError) as error:
            failures[name] = str(error)
    return runs, failures


def _row(each: Compared) -> dict[str, Any]:
    report, signals = each.run.report(), signal_series(each.run)
    return {
        **each._asdict(),
        "name": each.run.name,
        "algorithm": describe_status(each.run.run.attempts())["algorithm"],
        "progress": each.run.progress(),
        "last": {name: float(signals[name].values[-1]) for name in _IN_TABLE if name in signals},
        "report": report,
        "worst": report and worst_of(report),
    }


def _overlay(visit: Visit, label: Label, read: Callable[[OpenRun], Series]) -> Lines:
    runs, window = _opened(visit)[0], visit.window("steps")
    curves = []
    ends: list[float] = []
    for each in runs:
        series = read(each.run)
        ends += step_extent(each.run) or ()
        if len(series.steps):
            curves.append(curve(each.label, *series, window))
            curves[-1].color = each.color
            ends += [int(series.steps[0]), int(series.steps[-1])]
    return Lines(
        title=label.title,
        unit=label.unit,
        note="" if len(curves) == len(runs) else f"Logged by {len(curves)} of {len(runs)} runs",
        curves=curves,
        axis="steps",
        x_label="step",
        extent=(min(ends), max(ends)) if ends else None,
        empty="None of these runs has values in view.",
    )


def _text(value: Any) -> str:
    """As JSON, in which the text "1" differs from the number."""
    return shorten(to_json(value), _VALUE_CHARACTERS)
