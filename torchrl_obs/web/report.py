"""A run's post-mortem, as one page that needs no server."""

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from torchrl_obs.run.export.destination import open_destination
from torchrl_obs.run.run import Run
from torchrl_obs.run.summary import run_name
from torchrl_obs.web.catalog import Catalog
from torchrl_obs.web.figures.thinning import BUCKETS
from torchrl_obs.web.pages.curves import MOST_BUCKETS
from torchrl_obs.web.pages.overview import matching_metrics, overview_values
from torchrl_obs.web.pages.timeline import timeline_values
from torchrl_obs.web.render import is_own_page, render_standalone
from torchrl_obs.web.visit import Visit

MAX_BYTES = 10_000_000


class _Detail(NamedTuple):
    """``ends`` is how many of a rollout's first and last messages it holds."""

    metrics: int
    ends: int
    buckets: int


# The first that fits. All else on the page has a small limit of its own.
_DETAILS = (
    _Detail(96, 100, MOST_BUCKETS),
    _Detail(96, 5, MOST_BUCKETS),
    _Detail(24, 5, BUCKETS),
    _Detail(0, 1, BUCKETS),
)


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
        catalog = Catalog.holding(run)
        for detail in _DETAILS:
            if len(page := _page(catalog, run_name(run), detail).encode()) < MAX_BYTES:
                break
        file.write(page)
    return path


def _page(catalog: Catalog, name: str, detail: _Detail) -> str:
    visit = Visit(catalog, {"run": [name], "buckets": [str(detail.buckets)]})
    names = matching_metrics(visit.run, "")
    values = (
        overview_values(visit)
        | timeline_values(visit)
        | {
            "metrics": {"shown": names[: detail.metrics], "matched": len(names)},
            "evidence_ends": detail.ends,
            "written": time.time(),
        }
    )
    return render_standalone("report.html", values, visit)
