"""The page that sorts, filters and searches rollouts, and the page of one whole rollout."""

import dataclasses
import math
from typing import Any

import numpy as np

from torchrl_obs.run.rollouts.columns import label_of
from torchrl_obs.run.rollouts.index import RolloutIndex
from torchrl_obs.run.rollouts.search import Query
from torchrl_obs.run.storage.segments import EVERY_STEP, StepRange
from torchrl_obs.run.summary import around
from torchrl_obs.text import printable
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.figures import Lines
from torchrl_obs.web.figures.thinning import curve
from torchrl_obs.web.marks import onset_marks
from torchrl_obs.web.pages.distributions import COLUMNS, rollout_index
from torchrl_obs.web.registry import Page, page
from torchrl_obs.web.render import template_function
from torchrl_obs.web.transcript import passages, shared_opening, transcript
from torchrl_obs.web.visit import Visit, url

PAGE_SIZE, GROUP_PAGE_SIZE = 20, 32
MAX_SEARCH_CHARACTERS = 1000

for _function in (label_of, passages, transcript):
    template_function(_function)


@page("rollouts")
def rollouts(visit: Visit) -> Page:
    index = rollout_index(visit.run)
    sorts = _sorts(index)
    sort = visit.text("sort") or ("reward" if visit.text("group") and "reward" in sorts else "step")
    if sort not in sorts and sort not in COLUMNS and not sort.startswith("reward/"):
        raise PageError(f"sort must be one of {', '.join(sorts)}, not {sort!r}.")
    sorts.setdefault(sort, COLUMNS.get(sort, sort))
    asked = _query(visit, sorts[sort])
    until, newer = _pin(visit, index, asked)
    query = dataclasses.replace(asked, steps=asked.steps.within(-math.inf, until))

    size = GROUP_PAGE_SIZE if query.group else PAGE_SIZE
    number, pages = visit.page("page", index.matches(query), size)
    rows, counts = index.find(query, size, (number - 1) * size)
    values: dict[str, Any] = {
        "tab": "rollouts",
        "query": asked,
        "sort": sort,
        "sorts": [(name, name) for name in sorts],
        "ends": [int(end) if math.isfinite(end) else None for end in asked.steps],
        "until": until if math.isfinite(until) and counts.matched else None,
        "newer": newer,
        "rollouts": rows,
        "counts": counts,
        "total": index.count(),
        "first": (number - 1) * size + 1,
        "page": number,
        "pages": pages,
        "opening": shared_opening(rows) if query.group or query.prompt else [],
        "course": _course(visit, index, query.prompt) if query.prompt else None,
        "nearest": [] if counts.searched else around(index.steps(), *asked.steps),
    }
    return Page("rollouts.html", values)


@page("rollout")
def whole_rollout(visit: Visit) -> Page:
    step, number = visit.integer("step"), visit.integer("number")
    if step is None or number is None:
        raise PageError("The address needs a step and the number of a rollout.")
    index = rollout_index(visit.run)
    if not (found := index.numbered(step, [number])):
        raise PageError(f"Step {step} has no rollout {number}.", 404)
    count = index.matches(Query(steps=StepRange(step, step)))
    values = {"tab": "rollouts", "rollout": found[0], "count": count, "sought": _sought(visit)}
    return Page("whole_rollout.html", values)


def _sorts(index: RolloutIndex) -> dict[str, str]:
    """The column behind each name that ``sort`` may have."""
    names = {column: name for name, column in COLUMNS.items()}
    return {"step": "step"} | {names.get(c, printable(c)): c for c in index.measures()}


def _query(visit: Visit, by: str) -> Query:
    return Query(
        by=by,
        ascending=visit.choice("order", ["highest", "lowest"]) == "lowest",
        text=_sought(visit) or None,
        steps=_steps(visit),
        min_reward=visit.number("min_reward"),
        max_reward=visit.number("max_reward"),
        truncated={"yes": True, "no": False}.get(visit.choice("truncated", ["any", "yes", "no"])),
        group=visit.text("group") or None,
        prompt=visit.text("prompt") or None,
    )


def _sought(visit: Visit) -> str:
    if len(text := visit.text("q")) > MAX_SEARCH_CHARACTERS:
        raise PageError(f"Search for at most {MAX_SEARCH_CHARACTERS:,} characters.")
    return text


def _steps(visit: Visit) -> StepRange:
    """A link names one step, the form two ends, and a chart the range that it is zoomed to."""
    if (step := visit.integer("step")) is not None:
        return StepRange(step, step)
    first, last = visit.integer("first"), visit.integer("last")
    if first is not None or last is not None or visit.text("typed"):  # Both may be emptied.
        return StepRange(-math.inf if first is None else first, math.inf if last is None else last)
    if window := visit.window("steps"):
        low, high = np.clip(window, -1, 2**53).tolist()
        return StepRange(*sorted([math.ceil(low), math.floor(high)]))
    return EVERY_STEP


def _pin(visit: Visit, index: RolloutIndex, query: Query) -> tuple[float, int]:
    """The last step to list, and how many matches have come since.

    A run that grows is listed as it was when the page was opened, so that nothing slides away.
    """
    if query.steps.low == query.steps.high:
        return math.inf, 0
    if (until := visit.integer("until")) is not None:
        later = dataclasses.replace(query, steps=query.steps.within(until + 1, math.inf))
        return until, index.matches(later)
    if visit.run.progress().status in ("running", "unknown") and len(steps := index.steps()):
        return int(steps[-1]), 0
    return math.inf, 0


def _course(visit: Visit, index: RolloutIndex, prompt: str) -> Lines:
    (steps, means), spreads = index.reward_by_step(Query(prompt=prompt))
    return Lines(
        title="Mean reward on this prompt",
        x_label="step",
        curves=[curve("reward", steps, means, spread=spreads)] if len(steps) else [],
        marks=onset_marks(visit.run),
        link=url("rollouts", run=visit.run.name, prompt=prompt) + "&step={x}",
        note="With the standard deviation of its rollouts. Click for those of one step.",
        empty="" if len(steps) else "No rollout of this prompt has a reward.",
    )
