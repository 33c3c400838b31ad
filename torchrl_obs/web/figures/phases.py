"""A timeline's phases as figures. A phase has the same colour in all of them."""

import math

import numpy as np

from torchrl_obs.run.timeline import Excerpt, Shares
from torchrl_obs.run.timeline.spans import JITTER_S, NO_STEP, Spans
from torchrl_obs.text import shorten
from torchrl_obs.web.figures.kinds import Lanes, Stack, Window
from torchrl_obs.web.figures.thinning import within

OUTSIDE = "outside any phase"
_GREY = -1
_MOST_ROWS = 24
_MOST_CHARACTERS = 200
_BUCKETS = 120
_FEWEST_CYCLES = 12


def lanes_figure(title: str, excerpt: Excerpt) -> Lanes:
    with_host = len({lane.host for lane in excerpt.lanes}) > 1
    pieces = list(excerpt.lanes.values())
    spans = Spans.joined(pieces)
    used, name = np.unique(excerpt.name[spans.phase], return_inverse=True)
    rows = [_rows(piece, excerpt.depth[piece.phase]) for piece in pieces]
    return Lanes(
        title=title,
        unit="s",
        lanes=[shorten(lane.label(with_host), _MOST_CHARACTERS) for lane in excerpt.lanes],
        names=[shorten(excerpt.names[number], _MOST_CHARACTERS) for number in used],
        colors=used.tolist(),
        lane=np.repeat(np.arange(len(pieces), dtype=np.int32), [piece.size for piece in pieces]),
        name=name.astype(np.int32),
        start=spans.start,
        end=spans.end,
        depth=np.concatenate([np.empty(0, np.uint8), *rows]),
        step=np.where(spans.step == NO_STEP, np.nan, spans.step),
    )


def add_step_lane(figure: Lanes, steps: Spans) -> None:
    """Above the others."""
    figure.lanes, figure.names = ["steps", *figure.lanes], [*figure.names, "step"]
    figure.numbered = len(figure.names) - 1
    figure.colors = [*(figure.colors or ()), _GREY]
    figure.lane = np.append(figure.lane + 1, np.zeros(steps.size, np.int32))
    figure.name = np.append(figure.name, np.full(steps.size, figure.numbered, np.int32))
    figure.depth = np.append(figure.depth, np.zeros(steps.size, np.uint8))
    figure.start, figure.end = (
        np.append(figure.start, steps.start),
        np.append(figure.end, steps.end),
    )
    figure.step = np.append(() if figure.step is None else figure.step, steps.step)


def shares_figure(title: str, shares: Shares, window: Window | None) -> Stack:
    """Steps that share a point count by their time, so that one slow step stands out."""
    shown = within(shares.steps, window)
    steps, seconds = shares.steps[shown], shares.seconds[shown]
    seconds = np.where(seconds > 1e-7, seconds, 0)  # What rounding leaves of a recount.
    cycle = _cycle(seconds)
    size = cycle * math.ceil(len(steps) / cycle / _BUCKETS)
    if size > 1:
        firsts = np.arange(0, len(steps) - size + 1, size)
        middles = firsts + np.diff(firsts, append=len(steps)) // 2
        # The first and the last point reach to the ends.
        rows = np.r_[0, np.arange(len(firsts)), -1]
        steps, seconds = steps[np.r_[0, middles, -1]], np.add.reduceat(seconds, firsts)[rows]
    whole = seconds.sum(1)
    steps, values = steps[whole > 0], (seconds[whole > 0] / whole[whole > 0, None]).T
    names = [OUTSIDE, *shares.names, "other phases"]
    columns = [column for column in (*range(1, len(values)), 0) if values[column].any()]
    return Stack(
        title=title,
        unit="%",
        note=f"Each point covers {size:,} steps." if size > 1 else "",
        x_label="step",
        axis="steps",
        extent=(int(shares.steps[0]), int(shares.steps[-1])) if len(shares.steps) else None,
        names=[shorten(names[column], _MOST_CHARACTERS) for column in columns],
        colors=[column - 1 if column else _GREY for column in columns],
        x=steps,
        values=values[columns].astype(np.float32),
    )


def _cycle(seconds: np.ndarray) -> int:
    """After how many steps the large phases recur, as where one generation feeds several steps."""
    totals = seconds.sum(0)
    turns = (np.flatnonzero(column) for column in seconds.T[totals > 0.05 * totals.sum()])
    gaps = (int(np.median(np.diff(rows))) for rows in turns if len(rows) >= _FEWEST_CYCLES)
    return max(gaps, default=1)


def _rows(spans: Spans, depth: np.ndarray) -> np.ndarray:
    """A span's row is its depth, or the first below it that is free."""
    rows: np.ndarray = np.minimum(depth, _MOST_ROWS).astype(np.uint8)
    order = np.lexsort((spans.start, depth))
    overlap = spans.end[order[:-1]] - JITTER_S > spans.start[order[1:]]
    if not (overlap & (np.diff(depth[order]) == 0)).any():
        return rows
    busy_until = [-np.inf] * _MOST_ROWS
    starts, ends = spans.start.tolist(), spans.end.tolist()
    for at in np.lexsort((depth, spans.start)).tolist():
        free = (row for row in range(rows[at], _MOST_ROWS) if busy_until[row] <= starts[at])
        rows[at] = row = next(free, _MOST_ROWS)
        if row < _MOST_ROWS:
            busy_until[row] = ends[at] - JITTER_S
    return rows
