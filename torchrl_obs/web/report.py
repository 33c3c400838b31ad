"""A run's post-mortem, as one page that needs no server."""

import os
import re
import time
from pathlib import Path

from torchrl_obs.run.export.destination import open_destination
from torchrl_obs.run.run import Run
from torchrl_obs.run.summary import run_name
from torchrl_obs.web.catalog import Catalog
from torchrl_obs.web.pages.curves import MOST_BUCKETS
from torchrl_obs.web.pages.overview import matching_metrics, overview_values
from torchrl_obs.web.pages.timeline import timeline_values
from torchrl_obs.web.render import is_own_page, render_standalone
from torchrl_obs.web.visit import Visit

# With the main charts, this keeps a report of any run under 10 MB.
MOST_METRICS = 96


def write_report(
    run: Run, output: str | os.PathLike[str] | None = None, force: bool = False
) -> Path:
    """Write a run's findings, charts, timeline and config as one HTML file, and return its path.

    Args:
        output: By default ``NAME-report.html`` in the working directory.
        force: Replace a file there even if it is not an earlier report.
    """
    name = re.sub(r"[^\w.@-]+", "-", run_name(run)).strip("-.")[:100] or "run"
    path = Path(output or f"{name}-report.html").expanduser()
    with open_destination(path, force or is_own_page(path)) as file:
        file.write(_page(run).encode())
    return path


def _page(run: Run) -> str:
    visit = Visit(Catalog.holding(run), {"run": [run_name(run)], "buckets": [str(MOST_BUCKETS)]})
    names = matching_metrics(visit.run, "")
    values = (
        overview_values(visit)
        | timeline_values(visit)
        | {
            "metrics": {"shown": names[:MOST_METRICS], "matched": len(names)},
            "written": time.time(),
        }
    )
    return render_standalone("report.html", values, visit)
