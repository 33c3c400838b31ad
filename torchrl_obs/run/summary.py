"""What there is to know of a run, or of one of its steps, as plain data."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from torchrl_obs.recording.arrays import as_numpy, is_valid
from torchrl_obs.recording.layout import RecordingError, Stream
from torchrl_obs.recording.metric_frames import WALL_TIME, Series
from torchrl_obs.recording.records import TEXT_COLUMNS
from torchrl_obs.run.attempts import Attempt
from torchrl_obs.run.columns import each_column, each_metric, metric_steps
from torchrl_obs.run.listing import describe_status
from torchrl_obs.run.location import BEFORE_NAME
from torchrl_obs.run.phase_times import phase_times
from torchrl_obs.run.rollouts.search import find_samples
from torchrl_obs.run.run import Run
from torchrl_obs.run.storage.merge import union_of
from torchrl_obs.run.storage.parts import Part
from torchrl_obs.run.strict_json import to_json, to_objects
from torchrl_obs.run.trend import bucket_starts, trend

_LATEST_EVENTS = 10


def summarize_run(
    run: Run, trend_points: Callable[[Iterable[str], Iterable[str]], int]
) -> dict[str, Any]:
    """The run's status and origin, and an outline of each kind of record.

    ``trend_points`` says how many points the trends of a table may have, given the names in its
    first column and in its last.
    """
    in_view = run.attempts()
    steps = metric_steps(run)
    starts = bucket_starts(steps, trend_points(run.metric_names(), []))
    metrics = {name: _outline(series, starts) for name, series in each_metric(run)}
    columns, sources = run.signals(), run.signal_sources()
    starts = bucket_starts(steps, trend_points(sources, [names[0] for names in sources.values()]))
    signals = {
        signal: {"metric": names[0], "metrics": names, **_outline(series, starts)}
        for signal, series in each_column(columns)
        if (names := sources.get(signal))
    }
    events = run.events()
    return {
        **_identity(run),
        **describe_status(in_view),
        "reward": signals.get("reward_mean", {}).get("last"),
        "history": _history(run.all_attempts()),
        "environment": in_view[-1].lead.info.environment if in_view else {},
        "signals": signals,
        "metrics": dict(sorted(metrics.items())),
        "phases": phase_times(run.parts("phases")),
        "event_count": len(events),
        "events": events[-_LATEST_EVENTS:].to_pylist(),
        "rollouts": _count_rollouts(run.parts("samples")),
        "config": run.config,
        "problems": run.problems,
    }


def summarize_step(run: Run, step: int) -> dict[str, Any]:
    """One step's records, with its best and its worst rollout by reward.

    Raises:
        RecordingError: The step has no records. The message names the nearest that do.
    """
    metrics, wall_time = metrics_at(run, step)
    signals = {name: series.values[0].item() for name, series in each_column(run.signals(step))}
    phases = phase_times(run.parts("phases", step))
    events = run.events(steps=step).to_pylist()
    parts = run.parts("samples", step)
    rollouts = _count_rollouts(parts)
    if not (metrics or wall_time is not None or phases or events or rollouts["count"]):
        nearest = nearest_steps(run, step, ["metrics", "samples", "events", "phases"])
        listed = (
            f"Nearest steps: {', '.join(map(str, nearest))}." if nearest else "It has no steps."
        )
        raise RecordingError(f"{run.path} has nothing at step {step}. {listed}")

    best = to_objects(find_samples(parts, 1, "reward_total").rows, "samples")
    lowest = to_objects(find_samples(parts, 2, "reward_total", ascending=True).rows, "samples")
    # Where all rewards are equal, the best rollout is also the first of the worst.
    others = (row for row in lowest if to_json([row]) != to_json(best) and _has_reward(row))
    return {
        **_identity(run),
        "step": step,
        "time": wall_time,
        "signals": signals,
        "metrics": metrics,
        "phases": phases,
        "events": events,
        "rollouts": rollouts | {"best": next(iter(best), None), "worst": next(others, None)},
        "problems": run.problems,
    }


def metrics_at(run: Run, step: int) -> tuple[dict[str, float], float | None]:
    """One step's metrics in the order of their names, and the Unix time of its last record."""
    logged = run.metrics([WALL_TIME, *sorted(run.metric_names())], step).to_pylist()
    metrics = {name: value for row in logged for name, value in row.items() if value is not None}
    metrics.pop("step", None)
    wall_time = metrics.pop(WALL_TIME, math.nan)
    return metrics, None if math.isnan(wall_time) else wall_time


def nearest_steps(run: Run, step: int, streams: Iterable[Stream]) -> list[int]:
    """The last step before ``step`` and the first after it that have records in ``streams``."""
    found: list[int] = []
    for stream in streams:
        if stream == "metrics":
            found += around(metric_steps(run), step, step)
        else:
            for part in run.parts(stream):
                found += around(union_of([as_numpy(part.read([]).drop_null()["step"])]), step, step)
    return around(np.array(sorted(found), np.int64), step, step)


def around(steps: np.ndarray, low: float, high: float) -> list[int]:
    """Of these rising steps, the last before ``low`` and the first after ``high``.

    >>> around(np.array([0, 10, 20, 30]), 10, 15)
    [0, 20]
    """
    before, after = steps[: steps.searchsorted(low)], steps[steps.searchsorted(high, "right") :]
    return [*before[-1:].tolist(), *after[:1].tolist()]


def run_name(run: Run) -> str:
    name = run.path.resolve().name
    if run.format and run.path.is_file():  # Many a file is called trainer_state.json.
        name = f"{run.path.resolve().parent.name}/{name}"
    if run.location.run is not None:
        name += BEFORE_NAME + run.location.run
    return name + ("" if run.attempt is None else f"@{run.attempt}")


def _has_reward(rollout: dict[str, Any]) -> bool:
    return rollout["reward_total"] is not None and not math.isnan(float(rollout["reward_total"]))


def _identity(run: Run) -> dict[str, Any]:
    where = {"path": str(run.path), "format": run.format, "attempt": run.attempt}
    return {"name": run_name(run), **where}


def _outline(series: Series, starts: np.ndarray) -> dict[str, Any]:
    steps, values = series
    not_finite = steps[~np.isfinite(values)]
    return {
        "last": float(values[-1]),
        "last_step": int(steps[-1]),
        "min": float(np.fmin.reduce(values)),
        "max": float(np.fmax.reduce(values)),
        "count": len(values),
        "not_finite": len(not_finite),
        "first_not_finite_step": int(not_finite[0]) if len(not_finite) else None,
        # A growing run may have had no steps when the buckets were chosen.
        "trend": trend(series, starts if len(starts) else steps[:1]),
    }


def _history(attempts: list[Attempt]) -> list[dict[str, Any]]:
    """Each attempt, with the later one that hides some of its steps."""
    history = []
    for index, attempt in enumerate(attempts):
        ends = [step for writer in attempt.writers if (step := writer.last_step()) is not None]
        last_step = max(ends, default=None)
        later = min(attempts[index + 1 :], key=lambda other: other.replaces_from, default=None)
        if later and later.replaces_from > max(ends, default=-math.inf):
            later = None
        history.append(
            {
                "attempt": attempt.number,
                "status": attempt.status,
                "started": attempt.lead.info.started or None,
                "first_step": attempt.lead.state.first_step,
                "last_step": last_step,
                "replaced_by": later and later.number,
                "replaced_from_step": later and int(later.replaces_from),
            }
        )
    return history


def _count_rollouts(parts: Iterable[Part]) -> dict[str, Any]:
    count = with_text = left_out = 0
    for part in parts:
        table = part.read(["text_left_out", "prompt_text"])
        dropped = table["text_left_out"].to_numpy()
        count += len(dropped)
        left_out += int(dropped.sum())
        with_text += int(_has_text(part, ~dropped, is_valid(table["prompt_text"])).sum())
    return {"count": count, "with_text": with_text, "text_left_out": left_out}


def _has_text(part: Part, kept: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Some rollouts were logged with no text at all. The prompt alone settles it for most."""
    for name in TEXT_COLUMNS:
        if name != "prompt_text" and not (found == kept).all():
            column = part.read([name])[name]
            if len(column):  # Empty if it is damaged, which is reported.
                found |= is_valid(column)
    return found
