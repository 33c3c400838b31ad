"""Choose the metrics that each signal is read from, and join their values."""

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.recording.metric_frames import Series, concatenate
from torchrl_obs.signals import COMPONENT_PREFIX, SPELLINGS, Spelling, candidates

Overrides = Mapping[str, str | Sequence[str] | None]


def checked_overrides(overrides: Overrides) -> dict[str, list[str]]:
    for signal in overrides:
        if signal not in SPELLINGS and not signal.startswith(COMPONENT_PREFIX):
            raise RecordingError(f"There is no signal {signal!r}. Use: {', '.join(SPELLINGS)}.")
    listed = {s: [names] if isinstance(names, str) else names for s, names in overrides.items()}
    return {signal: list(filter(None, names or ())) for signal, names in listed.items()}


def check_logged(overrides: Mapping[str, list[str]], names: Collection[str]) -> None:
    for signal, chosen in overrides.items():
        for name in chosen:
            if name not in names:
                alike = difflib.get_close_matches(name, names, cutoff=0.5)
                hint = f"Did you mean {', '.join(alike)}?" if alike else "`show` lists its metrics."
                raise RecordingError(
                    f"The run has no metric {name!r} to read {signal} from. {hint}"
                )


def choose(
    names: Collection[str],
    overrides: Mapping[str, list[str]],
    read: Callable[[set[str]], Mapping[str, Series]],
) -> dict[str, list[Spelling]]:
    """For each signal its best metric, then any that took its place before or after a rename.

    Args:
        names: Of the run's metrics.
        overrides: The user's choices, which come first. An empty one leaves its signal out.
        read: Gives the values in view of some metrics.
    """
    found = dict(candidates(names))
    taken = {name for chosen in overrides.values() for name in chosen}
    for signal in found.keys() - overrides.keys():  # The user has said what these mean.
        found[signal] = [metric for metric in found[signal] if metric.name not in taken]
    for signal, chosen in overrides.items():
        others = found.get(signal, []) if chosen else []
        found[signal] = [*map(Spelling, chosen), *others]
    series = read({metric.name for metrics in found.values() for metric in metrics})
    order = [*SPELLINGS, *sorted(found.keys() - SPELLINGS.keys())]
    kept = {
        s: _one_after_another(found[s], series, overrides.get(s, [])) for s in order if s in found
    }
    if "kl" in overrides and "kl_per_sequence" not in overrides:
        kept.pop("kl_per_sequence", None)
    return {signal: metrics for signal, metrics in kept.items() if metrics}


def chosen_with_values(
    names: Collection[str],
    overrides: Mapping[str, list[str]],
    read: Callable[[set[str]], Mapping[str, Series]],
) -> tuple[dict[str, list[Spelling]], dict[str, Series]]:
    """What :func:`choose` gives, and each signal's values, from one read."""
    series: dict[str, Series] = {}

    def read_and_keep(candidates: set[str]) -> Mapping[str, Series]:
        series.update(read(candidates))
        return series

    sources = choose(names, overrides, read_and_keep)
    return sources, {signal: joined(metrics, series) for signal, metrics in sources.items()}


def joined(metrics: Sequence[Spelling], series: Mapping[str, Series]) -> Series:
    """A signal's values in its own unit. At a step that two metrics have, the first one counts."""
    pieces = [Series(np.empty(0, np.int64), np.empty(0))]
    for metric in metrics:
        if metric.name in series:
            steps, values = series[metric.name]
            kept = values != 0 if metric.zero_is_missing else slice(None)
            scaled = values[kept] if metric.scale == 1 else values[kept] * metric.scale
            pieces.append(Series(steps[kept], scaled))
    if len(pieces) <= 2:
        return pieces[-1]
    steps, values = concatenate(pieces)
    steps, first = np.unique(steps, return_index=True)
    return Series(steps, values[first])


def _one_after_another(
    metrics: list[Spelling], series: Mapping[str, Series], chosen: list[str]
) -> list[Spelling]:
    """Metrics that run side by side measure different things, and are never mixed."""
    kept: list[Spelling] = []
    spans: list[tuple[int, int]] = []
    for metric in metrics:
        if len(steps := joined([metric], series).steps):
            first, last = steps[[0, -1]]
            # The step of a checkpoint may be logged under both names.
            apart = all(
                (first < low and last <= low) or (first >= high and last > high)
                for low, high in spans
            )
            if apart or (metric.name in chosen and metric not in kept):
                kept.append(metric)
                spans.append((first, last))
    return kept
