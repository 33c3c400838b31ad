"""Where the time of each step went."""

import threading
import time
from contextlib import suppress
from typing import Any

import numpy as np

from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.recording.profiles import captured_steps, traces
from torchrl_obs.run.timeline import Stretch, Timeline
from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.figures import Figure, Mark, Window
from torchrl_obs.web.figures.phases import add_step_lane, lanes_figure, shares_figure
from torchrl_obs.web.marks import onset_marks
from torchrl_obs.web.registry import Page, chart, page
from torchrl_obs.web.render import template_function
from torchrl_obs.web.visit import Visit

MOST_SPANS = 8000
PATIENCE_S = 2.0
_MOST_STEPS = 1000
_STEPS_IN_VIEW = 5
_LAID_OUT = "The log gives only the length of each phase, so they are laid out in order."


def timeline_of(run: OpenRun) -> Timeline:
    return run.cached("timeline", run.kept("timeline", lambda: Timeline(run.run)).refreshed)


def _is_read(run: OpenRun) -> bool:
    """Tens of millions of spans take a while at first, and no page should wait for that."""

    def read() -> None:
        with suppress(RecordingError, OSError):  # The page meets them again, and shows them.
            timeline_of(run)

    def started() -> tuple[threading.Thread, float]:
        (reader := threading.Thread(target=read, daemon=True)).start()
        return reader, time.monotonic() + PATIENCE_S

    reader, deadline = run.kept("first read of phases", started)
    reader.join(max(0, deadline - time.monotonic()))
    return not reader.is_alive()


@page("timeline")
def timeline_page(visit: Visit) -> Page:
    return Page("timeline.html", timeline_values(visit) if _is_read(visit.run) else {})


def timeline_values(visit: Visit) -> dict[str, Any]:
    """What ``timeline_body.html`` needs."""
    timeline, asked = timeline_of(visit.run), visit.integer("at")
    steps = timeline.steps()
    place = None if asked is None or not len(steps) else _nearest(steps, asked)
    return {
        "timeline": timeline,
        "phase_times": timeline.times(),
        "asked_step": asked,
        "shown_step": None if place is None else int(steps[place]),
        "earlier_step": int(steps[place - 1]) if place else None,
        "later_step": None if place in (None, len(steps) - 1) else int(steps[(place or 0) + 1]),
        "profiled_steps": captured_steps(visit.run.run.path),
    }


@template_function
def step_phases(visit: Visit, step: int) -> dict[str, Any]:
    """What ``step_timeline.html`` needs."""
    return {
        "times": timeline_of(visit.run).times(step) if _is_read(visit.run) else None,
        "has_profile": bool(traces(visit.run.run.path, step)),
    }


@chart("timeline")
def run_lanes(visit: Visit, name: str) -> Figure:
    timeline = timeline_of(visit.run)
    view = _first_view(timeline, visit.integer("at"), visit.window("steps"))
    low, high = visit.window("time") or view
    margin = (high - low) / 4  # So that a drag has something to show at once.
    stretch = low - margin, high + margin
    # A file has no server to ask, so it gets an outline of the rest too.
    excerpt = timeline.excerpt(stretch, MOST_SPANS, outline=name == "whole")
    figure = lanes_figure("Phases", excerpt)
    is_all_there = name == "whole" and not excerpt.is_thinned
    shown = (0.0, timeline.length) if is_all_there else stretch
    add_step_lane(figure, timeline.step_spans(shown, _MOST_STEPS))
    figure.axis, figure.extent, figure.view = "time", (0.0, timeline.length), view
    figure.link, figure.follows = visit.step_link(), "steps"
    later = list(timeline.attempt_starts.items())[1:]
    figure.marks = [Mark(start, f"attempt {number}") for number, start in later]
    notes = [_LAID_OUT if timeline.laid_out else "Time since the first phase."]
    if later:
        notes.append("Pauses between attempts are left out.")
    if excerpt.is_thinned:
        notes.append("Zoomed out, only the longest spans are drawn, so a gap need not be idle.")
    figure.note = " ".join(notes)
    return figure


@chart("step_lanes")
def step_lanes(visit: Visit, name: str) -> Figure:
    """What all processes did while the trainer was at a step, in seconds from its start."""
    timeline, step = timeline_of(visit.run), Visit(visit.catalog, {"step": [name]}).integer("step")
    start, end = timeline.stretch_of(step or 0) or (-2.0, -1.0)
    low, high = visit.window("in_step") or (0.0, end - start)
    edge = (end - start) * 1e-6  # Neighbours only touch the step.
    excerpt = timeline.excerpt((start + max(low, edge), min(start + high, end - edge)), MOST_SPANS)
    figure = lanes_figure("Phases", excerpt)
    figure.start, figure.end = figure.start - start, figure.end - start
    figure.axis, figure.extent = "in_step", (0.0, end - start)
    figure.note = _LAID_OUT if timeline.laid_out else ""
    return figure


@chart("phase_shares")
def phase_shares(visit: Visit, group: str) -> Figure:
    timeline = timeline_of(visit.run)
    title = "Share of the step" + (f": {group}" if len(timeline.groups) > 1 else "")
    figure = shares_figure(title, timeline.shares(group), visit.window("steps"))
    figure.link, figure.marks = visit.step_link(), onset_marks(visit.run)
    figure.empty = "These phases belong to no step."
    return figure


def _first_view(timeline: Timeline, step: int | None, zoom: Window | None) -> Stretch:
    """The steps around ``step``, or else those that the curves are zoomed to, or the latest."""
    steps = timeline.steps()
    if not len(steps):
        return 0.0, timeline.length
    if step is not None:
        place = _nearest(steps, step)
        few = steps[max(0, place - 1) : place + 2]
    elif zoom:
        few = steps[[_nearest(steps, end) for end in zoom]]
    else:
        few = steps[-_STEPS_IN_VIEW:]
    # A step that a resume logs again, or one that comes late, may end after its successors.
    edges = [edge for one in few.tolist() for edge in timeline.stretch_of(one) or ()]
    low, high = min(edges, default=0.0), max(edges, default=timeline.length)
    return low, max(high, low + 1e-6)


def _nearest(steps: np.ndarray, step: float) -> int:
    return int(np.abs(steps - step).argmin())
