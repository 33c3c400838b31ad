"""The list of runs."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchrl_obs.doctor.findings import SEVERITIES
from torchrl_obs.web.catalog import Row
from torchrl_obs.web.pages.compare import MAX_COMPARED
from torchrl_obs.web.registry import Page, page
from torchrl_obs.web.visit import Visit

ROWS_PER_PAGE = 50

_STATUSES = (
    "running", "failed", "halted", "lost", "unreadable", "cancelled", "finished", "unknown",
)  # fmt: skip
_FINDINGS = {"critical": "Critical", "warning": "Warning or worse", "none": "No findings"}
_NUMBER = re.compile(r"[0-9]+")


def _gravity(row: Row) -> int | None:
    """-1 for a run with no finding, and ``None`` for one that has not been examined."""
    if row.digest is None or not row.digest.is_examined:
        return None
    return SEVERITIES.index(row.digest.worst.severity) if row.digest.worst else -1


def _natural(text: str) -> str:
    return _NUMBER.sub(lambda digits: digits[0].zfill(20), text.casefold())


# A key is None where the value is unknown. The flag says that the first click sorts downwards.
_COLUMNS: dict[str, tuple[Callable[[Row], Any], bool]] = {
    # Heartbeats would have live runs change places all the time.
    "updated": (lambda row: math.inf if row.progress.status == "running" else row.updated, True),
    "name": (lambda row: _natural(row.name), False),
    "status": (lambda row: _STATUSES.index(row.progress.status), False),
    "step": (lambda row: row.progress.step, True),
    "reward": (
        lambda row: None if row.reward is None or math.isnan(row.reward) else row.reward,
        True,
    ),
    "finding": (_gravity, True),
    "kind": (lambda row: row.kind.casefold() or None, False),
}


@page("")
def runs_page(visit: Visit) -> Page:
    column = visit.choice("sort", _COLUMNS)
    key, starts_down = _COLUMNS[column]
    order = visit.choice("order", ("desc", "asc") if starts_down else ("asc", "desc"))
    roster = visit.catalog.roster
    rows = roster.rows()
    matching = _sorted(_filtered(visit, rows), key, order == "desc")
    pages = max(1, math.ceil(len(matching) / ROWS_PER_PAGE))
    number = min(pages, max(1, visit.integer("page") or 1))
    shown = matching[(number - 1) * ROWS_PER_PAGE : number * ROWS_PER_PAGE]
    roster.show(row.name for row in shown)

    def sort_link(name: str) -> str:
        other_way = {"asc": "desc", "desc": "asc"}[order] if name == column else None
        return visit.changed(sort=name, order=other_way, page=None)

    counts = Counter[str](row.progress.status for row in rows)
    values = {
        "rows": shown,
        "total": len(rows),
        "matching": len(matching),
        "unread": sum(row.digest is None for row in rows),
        "statuses": {s: counts[s] for s in _STATUSES if counts[s] or s == visit.text("status")},
        "findings": _FINDINGS,
        "signatures": _signatures(rows, visit.text("finding")),
        "column": column,
        "order": order,
        "sort_link": sort_link,
        "page": number,
        "pages": pages,
        "picked": list(dict.fromkeys(visit.texts("pick"))),
        "most_picked": MAX_COMPARED,
        "survey": visit.catalog.survey,
        "example_dir": shlex.quote(str(visit.catalog.folder / "example")),
    }
    return Page("runs.html", values)


def _filtered(visit: Visit, rows: list[Row]) -> list[Row]:
    words, finding = visit.text("q").casefold().split(), visit.text("finding")
    if visit.text("status"):
        status = visit.choice("status", _STATUSES)
        rows = [row for row in rows if row.progress.status == status]
    if finding:
        rows = [row for row in rows if _has_finding(row, finding)]
    for word in words:
        rows = [row for row in rows if word in f"{row.name} {row.kind}".casefold()]
    return rows


def _has_finding(row: Row, wanted: str) -> bool:
    """``wanted`` is one of ``_FINDINGS``, or a signature."""
    if row.digest is None or (gravity := _gravity(row)) is None:
        return False
    if wanted == "none":
        return gravity < SEVERITIES.index("warning")
    if wanted in SEVERITIES:
        return gravity >= SEVERITIES.index(wanted)
    return wanted in row.digest.signatures


def _signatures(rows: list[Row], chosen: str) -> list[str]:
    found = {name for row in rows if row.digest for name in row.digest.signatures}
    return sorted(found.union([chosen]).difference(["", *_FINDINGS]))


def _sorted(rows: list[Row], key: Callable[[Row], Any], downwards: bool) -> list[Row]:
    """Equal rows go by name, and those with no value come last either way."""
    rows = sorted(rows, key=lambda row: _natural(row.name))
    known = sorted((row for row in rows if key(row) is not None), key=key, reverse=downwards)
    return known + [row for row in rows if key(row) is None]
