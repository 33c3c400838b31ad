"""Pages and pictures of profiler dumps, with a module for each ``profile`` command."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchrl_obs.web.registry import Page


def timeline_page(folder: Path) -> "Page":
    """The timeline of a folder, parsed in this process. Its body is ``profile/timeline_body.html``.

    Raises:
        ProfileError: Nothing could be read.
    """
    from torchrl_obs.profile.timeline.timeline import read_timeline
    from torchrl_obs.web.profile.timeline import TEMPLATE, timeline_values
    from torchrl_obs.web.registry import Page

    return Page(TEMPLATE, timeline_values(read_timeline(folder, workers=1)))
