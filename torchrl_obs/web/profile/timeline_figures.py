"""The figures of a profile's timeline."""

from collections import defaultdict
from itertools import cycle

import numpy as np

from torchrl_obs.profile.timeline.activity import WAITING
from torchrl_obs.profile.timeline.capture import Capture
from torchrl_obs.profile.timeline.findings import holding_up
from torchrl_obs.profile.timeline.intervals import Spans, depths, parents
from torchrl_obs.profile.timeline.timeline import Timeline
from torchrl_obs.text import printable, shorten
from torchrl_obs.web.figures import Bars, Lanes

Lane = tuple[str, int]

# At 33 bytes each, and shared evenly by the captures.
MAX_SPANS = 150_000
MAX_DEPTH = 3
_LANES_IN_VIEW, _NAMED = 6, 6  # A lane with stages and waits is several rows high.
_MAX_NAMES = 5000
_MAX_NAME_LENGTH = 120
_GREY, _BLUE, _ORANGE = -1, 0, 1
_OTHER_COLORS = (0, 2, 4, 5, 7, 8, 9, 6, 10, 11, 12, 13)


def _label(role: str, rank: int) -> str:
    return f"rank {rank} · {_short(role)}"  # A narrow screen cuts the end off.


def _telling_lanes(timeline: Timeline) -> list[Lane]:
    """Each role's slowest and its median rank, where there are too many to see at once."""
    if len(timeline.lanes) <= _LANES_IN_VIEW:
        return []
    roles = defaultdict(list)
    for row in sorted(timeline.rank_rows, key=lambda row: row.duration_ms - (row.waiting_ms or 0)):
        roles[row.role].append(row.rank_id)
    chosen = {(role, ranks[(len(ranks) - 1) // 2]) for role, ranks in roles.items()}
    chosen |= {(row.role, row.slowest_rank) for row in timeline.stage_rows if row.stage == row.role}
    chosen |= {(row.role, row.slowest_rank) for row in holding_up(timeline.stage_rows)[:_NAMED]}
    is_fewer = 2 * len(chosen) <= len(timeline.lanes)
    return [lane for lane in timeline.lanes if lane in chosen] if is_fewer else []


def figures(timeline: Timeline) -> list[tuple[Lanes, Bars | None]]:
    """Of the telling lanes, if there are any, and then of all."""
    names: dict[str, int] = {}  # Shared, so that a name has one colour.
    return [
        (_lanes(timeline, chosen, names, suffix), _usage(timeline, set(chosen), suffix))
        for chosen, suffix in [
            (_telling_lanes(timeline), " of each role's slowest and median rank"),
            (list(timeline.lanes), ""),
        ]
        if chosen
    ]


def _lanes(timeline: Timeline, chosen: list[Lane], names: dict[str, int], suffix: str) -> Lanes:
    """A bar for each summary event, and below it the annotations and the waits."""
    places = {lane: place for place, lane in enumerate(chosen)}
    if any(row.waiting_ms for row in timeline.rank_rows):
        _number(names, WAITING)  # First, since a long legend is cut short.
    for role, _ in chosen:
        _number(names, role)
    share = max(1, MAX_SPANS // sum(len(timeline.lanes[lane]) for lane in chosen))
    parts, total = [], 0
    for capture, zero in zip(timeline.captures, timeline.clock.zeros, strict=True):
        if (capture.role, capture.rank) not in places:
            continue
        spans, depth = _drawn(capture, share)
        used, name = np.unique(spans.name, return_inverse=True)
        numbers = np.array([_number(names, spans.names[place]) for place in used])
        lane = np.full(len(name), places[capture.role, capture.rank])
        parts.append((lane, numbers[name], spans.start - zero, spans.end - zero, depth))
        total += len(capture.intervals) + capture.span_count
    lane, name, start, end, depth = map(np.concatenate, zip(*parts, strict=True))
    others = cycle(_OTHER_COLORS)
    colors = [_ORANGE if name == WAITING else next(others) for name in names]
    note = f"{len(lane):,} of {total:,} spans: the shortest and deepest are left out."
    return Lanes(
        title=f"Timeline{suffix}",
        axis="time",
        x_label="time since the first event",
        note=note if len(lane) < total else "",
        lanes=[_label(*lane) for lane in places],
        names=[_short(name) for name in names],
        colors=colors,
        lane=lane.astype(np.int32),
        name=name.astype(np.int32),
        start=start / 1e9,
        end=end / 1e9,
        depth=depth.astype(np.uint8),
    )


def _usage(timeline: Timeline, chosen: set[Lane], suffix: str) -> Bars | None:
    rows = [row for row in timeline.rank_rows if row[:2] in chosen and row.compute_ms is not None]
    if not rows:
        return None
    values = [(row.compute_ms, row.waiting_ms, row.idle_ms) for row in rows]
    return Bars(
        title=f"Compute, communication and idle time{suffix}",
        unit="s",
        labels=[_label(row.role, row.rank_id) for row in rows],
        names=["compute", WAITING, "idle"],
        colors=[_BLUE, _ORANGE, _GREY],
        values=np.array(values, float).T / 1e3,
    )


def _drawn(capture: Capture, limit: int) -> tuple[Spans, np.ndarray]:
    """The longest spans of a capture, and how deep each lies."""
    outer = Spans.of([(capture.name or capture.role, *ends) for ends in capture.intervals])
    outer = outer.longest(limit)
    inner = (capture.spans or Spans.of(capture.inner_events)).longest(limit - len(outer.name))
    is_wait = np.array([name == WAITING for name in inner.names], bool)[inner.name]
    depth = np.zeros(len(is_wait), int)
    depth[~is_wait] = 1 + depths(parents(inner.start[~is_wait], inner.end[~is_wait]))
    shown = depth <= MAX_DEPTH
    # One row for all waits, so that ranks can be compared at a glance.
    depth[is_wait] = 1 + depth[shown].max(initial=0)
    inner = inner.take(shown)
    return outer.followed_by(inner), np.append(np.zeros(len(outer.name), int), depth[shown])


def _number(names: dict[str, int], name: str) -> int:
    is_known = name in names or len(names) < _MAX_NAMES
    return names.setdefault(name if is_known else "other", len(names))


def _short(name: str) -> str:
    return printable(shorten(name, _MAX_NAME_LENGTH))
