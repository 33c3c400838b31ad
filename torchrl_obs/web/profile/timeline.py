"""A profile's timeline as a page, and as a picture."""

from typing import Any, BinaryIO

from torchrl_obs.formats import duration
from torchrl_obs.profile.registry import view
from torchrl_obs.profile.timeline.findings import notable_stages, stragglers, without_stragglers
from torchrl_obs.profile.timeline.timeline import Timeline
from torchrl_obs.web.profile.timeline_figures import figures
from torchrl_obs.web.profile.writing import write_picture

HEADING = "Profile timeline"
TEMPLATE = "profile/timeline.html"
_STRAGGLERS, _STAGES, _OPERATORS, _RANKS = 6, 60, 20, 10_000


def timeline_values(timeline: Timeline) -> dict[str, Any]:
    lanes, usage = zip(*figures(timeline), strict=True)
    epoch = timeline.clock.epoch_ns
    return {
        "heading": HEADING,
        "folder": timeline.root.name,
        "problems": timeline.problems,
        "formats": sorted({file.format for file in timeline.files}),
        "file_count": len(timeline.files),
        "role_count": len({role for role, _ in timeline.lanes}),
        "started": epoch and epoch / 1e9,
        "length": float(lanes[-1].end.max()),
        "caveat": timeline.clock.caveat,
        "stragglers": stragglers(timeline.stage_rows, duration)[:_STRAGGLERS],
        "without_stragglers": without_stragglers(timeline.rank_rows),
        "lanes": lanes,
        "usage": list(filter(None, usage)),
        "ranks": timeline.rank_rows[:_RANKS],
        "stages": notable_stages(timeline.stage_rows, _STAGES),
        "stage_count": len(timeline.stage_rows),
        "operators": timeline.top_operators(_OPERATORS),
    }


@view("timeline", ".html")
def write_html(timeline: Timeline, file: BinaryIO) -> None:
    from torchrl_obs.web.render import render_standalone

    file.write(render_standalone(TEMPLATE, timeline_values(timeline)).encode())


@view("timeline", ".png")
def write_png(timeline: Timeline, file: BinaryIO) -> None:
    notes = stragglers(timeline.stage_rows, duration)[:_STRAGGLERS] + timeline.notes
    drawn = [figure for pair in figures(timeline) for figure in pair if figure]
    write_picture(file, HEADING, timeline, notes, drawn)
