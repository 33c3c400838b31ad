"""The figures of a profile's timeline."""

import numpy as np

from torchrl_obs.profile.timeline.activity import WAITING
from torchrl_obs.profile.timeline.capture import Capture
from torchrl_obs.profile.timeline.intervals import Spans, depths, parents
from torchrl_obs.profile.timeline.timeline import Timeline
from torchrl_obs.text import printable, shorten
from torchrl_obs.web.figures import Bars, Lanes

# At 33 bytes each, and shared evenly by the captures.
MAX_SPANS = 150_000
MAX_DEPTH = 3
_MAX_NAMES = 5000
_MAX_NAME_LENGTH = 120
_GREY, _BLUE, _ORANGE = -1, 0, 1
_OTHER_COLORS = (0, 2, 4, 5, 7, 8, 9, 6)


def lane_label(role: str, rank: int) -> str:
    return f"rank {rank} · {_short(role)}"  # A narrow screen cuts the end off.


def lanes(timeline: Timeline) -> Lanes:
    """A bar for each summary event, and below it the annotations and the waits."""
    places = {lane: place for place, lane in enumerate(timeline.lanes)}
    names = {role: place for place, role in enumerate(dict.fromkeys(role for role, _ in places))}
    share = max(1, MAX_SPANS // len(timeline.captures))
    parts, total = [], 0
    for capture, zero in zip(timeline.captures, timeline.clock.zeros, strict=True):
        spans, depth = _drawn(capture, share)
        used, name = np.unique(spans.name, return_inverse=True)
        numbers = np.array([_number(names, spans.names[place]) for place in used])
        lane = np.full(len(name), places[capture.role, capture.rank])
        parts.append((lane, numbers[name], spans.start - zero, spans.end - zero, depth))
        total += len(capture.intervals) + capture.span_count
    lane, name, start, end, depth = map(np.concatenate, zip(*parts, strict=True))
    colors = [_OTHER_COLORS[place % len(_OTHER_COLORS)] for place in range(len(names))]
    if WAITING in names:
        colors[names[WAITING]] = _ORANGE
    note = f"{len(lane):,} of {total:,} spans: the shortest and deepest are left out."
    return Lanes(
        title="Timeline",
        axis="time",
        x_label="time since the first event",
        note=note if len(lane) < total else "",
        lanes=[lane_label(*lane) for lane in places],
        names=[_short(name) for name in names],
        colors=colors,
        lane=lane.astype(np.int32),
        name=name.astype(np.int32),
        start=start / 1e9,
        end=end / 1e9,
        depth=depth.astype(np.uint8),
    )


def usage(timeline: Timeline) -> Bars | None:
    rows = [row for row in timeline.rank_rows if row.compute_ms is not None]
    if not rows:
        return None
    values = [(row.compute_ms, row.waiting_ms, row.idle_ms) for row in rows]
    return Bars(
        title="Compute, communication and idle time",
        unit="s",
        labels=[lane_label(row.role, row.rank_id) for row in rows],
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
    is_known = name in names or name == WAITING or len(names) < _MAX_NAMES
    return names.setdefault(name if is_known else "other", len(names))


def _short(name: str) -> str:
    return printable(shorten(name, _MAX_NAME_LENGTH))
