"""The page of one step, where a click on any curve lands."""

import dataclasses
import math
from typing import Any

import numpy as np

from torchrl_obs.doctor.findings import Finding
from torchrl_obs.recording.arrays import as_numpy
from torchrl_obs.recording.metric_frames import WALL_TIME
from torchrl_obs.run.columns import metric_steps
from torchrl_obs.run.rollouts.groups import groups_of
from torchrl_obs.run.rollouts.index import RolloutIndex
from torchrl_obs.run.rollouts.search import Query
from torchrl_obs.run.run import Run
from torchrl_obs.run.storage.segments import StepRange
from torchrl_obs.run.summary import around, metrics_at, nearest_steps
from torchrl_obs.text import shorten
from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.labels import MAIN_SIGNALS, Label, metric_unit, signal_label
from torchrl_obs.web.pages.distributions import at_step, rollout_index
from torchrl_obs.web.registry import Page, page
from torchrl_obs.web.series import signal_series, signal_sources
from torchrl_obs.web.visit import Visit

GROUPS_PER_PAGE = 64
_SHOWN_OF_EACH, _CLOSE_STEPS = 2, 100
_MOST_EVENTS, _MESSAGE_CHARACTERS, _PROMPT_CHARACTERS = 200, 4000, 200


@page("step")
def step_page(visit: Visit) -> Page:
    run, index = visit.run, rollout_index(visit.run)
    with_rollouts = index.steps()
    if (step := visit.integer("step")) is None:
        step = int(np.concatenate([[0], metric_steps(run.run), with_rollouts]).max())
    neighbours = _metric_neighbours(run.run, step) + around(with_rollouts, step, step)
    neighbours = neighbours or nearest_steps(run.run, step, ["events", "phases"])
    metrics, wall_time = metrics_at(run.run, step)
    events = run.run.events(steps=step)
    nearest = [] if step in with_rollouts else around(with_rollouts, step, step)
    source = (
        step if step in with_rollouts else min(nearest, key=lambda n: abs(n - step), default=None)
    )
    has_phases = any(part.count() for part in run.run.parts("phases", step))
    values: dict[str, Any] = {
        "step": step,
        "is_empty": not (metrics or len(events) or source == step or has_phases),
        "previous": max((other for other in neighbours if other < step), default=None),
        "next": min((other for other in neighbours if other > step), default=None),
        "time": wall_time,
        "findings": _findings(run, step),
        "signals": _signals(run, step),
        "metrics": [(name, metric_unit(name), value) for name, value in metrics.items()],
        "event_count": len(events),
        "events": [
            event | {"message": shorten(event["message"] or "", _MESSAGE_CHARACTERS)}
            for event in events[:_MOST_EVENTS].to_pylist()
        ],
        "nearest": nearest,
        "source": source,
    }
    if source is not None:
        values |= _extremes(index, source) | _groups(visit, index, source)
        values["histogram"] = at_step(index, "reward", source)
    return Page("step.html", values)


def _metric_neighbours(run: Run, step: int) -> list[int]:
    """They are mostly close by, which spares reading the steps of a whole run as it grows."""
    close = run.metrics([WALL_TIME], (step - _CLOSE_STEPS, step + _CLOSE_STEPS))["step"]
    found = around(as_numpy(close), step, step)
    return found if len(found) == 2 else around(metric_steps(run), step, step)


def _findings(run: OpenRun, step: int) -> list[Finding]:
    report = run.report()
    return [
        finding
        for finding in (report.findings if report else [])
        if finding.onset_step
        <= step
        <= (math.inf if finding.end_step is None else finding.end_step)
    ]


def _signals(run: OpenRun, step: int) -> list[tuple[Label, float, float | None]]:
    """Each main signal that has a value at this step, and its value before."""
    found, series = [], signal_series(run)
    for name in filter(series.__contains__, MAIN_SIGNALS):
        steps, values = series[name]
        if (at := int(np.searchsorted(steps, step))) < len(steps) and steps[at] == step:
            before = values[at - 1].item() if at else None
            found.append((signal_label(name, signal_sources(run)), values[at].item(), before))
    return found


def _extremes(index: RolloutIndex, step: int) -> dict[str, Any]:
    query = Query("reward_total", steps=StepRange(step, step))
    best, counts = index.find(query, _SHOWN_OF_EACH)
    best = best[: max(1, counts.matched // 2)]
    lowest = index.find(dataclasses.replace(query, ascending=True), 2 * _SHOWN_OF_EACH)[0]
    # A reward that is NaN sorts last, and is the one that most needs a look.
    others = {row["number"]: row for row in index.rewarded_with_nan(step, 1) + lowest}
    for row in best:  # Where rewards are equal, the best are also the first of the worst.
        others.pop(row["number"], None)
    worst = list(others.values())[:_SHOWN_OF_EACH]
    is_ranked = len({repr(row["reward_total"]) for row in best + worst}) > 1
    return {"rollout_count": counts.matched, "best": best, "worst": worst, "is_ranked": is_ranked}


def _groups(visit: Visit, index: RolloutIndex, step: int) -> dict[str, Any]:
    groups = groups_of(index.blocks(step))
    if all(group.size == 1 for group in groups):
        groups = []
    groups.sort(key=lambda group: -math.inf if math.isnan(group.mean) else -group.mean)
    number, pages = visit.page("groups", len(groups), GROUPS_PER_PAGE)
    shown = groups[(number - 1) * GROUPS_PER_PAGE :][:GROUPS_PER_PAGE]
    prompts = {
        row["number"]: (row["prompt_text"] or "")[:_PROMPT_CHARACTERS]
        for row in index.numbered(step, [group.first for group in shown])
    }
    return {
        "groups": [(group, prompts.get(group.first)) for group in shown],
        "group_count": len(groups),
        "all_equal_count": sum(group.all_equal for group in groups),
        "group_page": number,
        "group_pages": pages,
    }
