"""A run at a glance: findings, curves, events and config."""

import json
from bisect import bisect
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from torchrl_obs.doctor.diff.configs import leaves
from torchrl_obs.montage.names import FILM
from torchrl_obs.signals import COMPONENT_PREFIX
from torchrl_obs.text import shorten
from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.labels import MAIN_SIGNALS, signal_label
from torchrl_obs.web.pages.distributions import has_values, rollout_count
from torchrl_obs.web.pages.evidence import whole_rollouts
from torchrl_obs.web.registry import Page, page
from torchrl_obs.web.series import signal_series, signal_sources
from torchrl_obs.web.visit import Visit

Chart = tuple[str, str]

METRICS_A_PAGE = 12
LATEST_EVENTS = 200
# So that no config or message makes a report large.
_CONFIG_CHARACTERS, _LONGEST_VALUE, _LONGEST_MESSAGE = 150_000, 5000, 500
_GROUPS = "zero_variance_group_frac"
_HEADLINE = ("reward_mean", "eval_reward", "entropy", "kl", "response_length", "step_time")


@page("run")
def overview(visit: Visit) -> Page:
    names = matching_metrics(visit.run, visit.text("metric"))
    number, pages = visit.page("page", len(names), METRICS_A_PAGE)
    shown = names[(number - 1) * METRICS_A_PAGE :][:METRICS_A_PAGE]
    metrics = {"shown": shown, "matched": len(names), "page": number, "pages": pages}
    run, name = visit.run.run, visit.run.name
    values = {
        "metrics": metrics,
        "film": _film(visit),
        "attempts": run.all_attempts(),
        "whole_name": name if run.attempt is None else name.rpartition("@")[0],
    }
    return Page("overview.html", overview_values(visit) | values)


@page("film")
def film(visit: Visit) -> Path:
    if (found := _film(visit)) is None:
        raise PageError("This run has no montage. `torchrl-obs montage` makes one.", 404)
    return found


def overview_values(visit: Visit) -> dict[str, Any]:
    """What the page and the report both show."""
    run = visit.run
    signals = signal_series(run)
    attempts, report = run.run.attempts(), run.report()
    firsts = [failure[0] for failure in report.failures()] if report else []
    return {
        "report": report,
        "evidence": {found.signature: whole_rollouts(run, found.rollouts) for found in firsts},
        "headline": [
            (signal_label(name, signal_sources(run)), float(signals[name].values[-1]))
            for name in _HEADLINE
            if name in signals
        ],
        "charts": _main_charts(run),
        "events": run.cached("latest events", lambda: _events(run)),
        "settings": _settings(run.run.config),
        "environment": _settings(attempts[-1].lead.info.environment if attempts else {}),
    }


def matching_metrics(run: OpenRun, search: str) -> list[str]:
    """Those whose names hold each word. With no word, all that have no chart as a signal."""
    names = sorted(run.cached("metric names", run.run.metric_names))
    if words := search.lower().split():
        return [name for name in names if all(word in name.lower() for word in words)]
    sources = signal_sources(run)
    charted = {metric for _, name in _main_charts(run) for metric in sources.get(name, ())}
    return [name for name in names if name not in charted]


def _main_charts(run: OpenRun) -> list[Chart]:
    signals, report = signal_series(run), run.report()
    evidence = [found.evidence.get("signal") for found in (report.findings if report else ())]
    names = [name for name in dict.fromkeys([*MAIN_SIGNALS, *evidence]) if name in signals]
    of_rewards = [("signal", name) for name in ("reward_mean", "eval_reward") if name in names]
    if any(name.startswith(COMPONENT_PREFIX) for name in signals):
        of_rewards.append(("components", ""))
    of_rewards += [("distribution", n) for n in ("reward", "advantage") if has_values(run, n)]
    if _GROUPS not in signals and rollout_count(run):
        of_rewards.append(("derived", _GROUPS))
    return list(dict.fromkeys([*of_rewards, *(("signal", name) for name in names)]))


def _events(run: OpenRun) -> dict[str, dict[str, Any]]:
    """Checkpoints and other events: how many there are, and the latest first."""
    events = run.run.events(["time", "kind", "message"])
    is_checkpoint = pc.equal(events["kind"], "checkpoint")
    return {
        name: {
            "count": len(table),
            "rows": [
                row | {key: shorten(row[key], _LONGEST_MESSAGE) for key in ("kind", "message")}
                for row in table[-LATEST_EVENTS:].to_pylist()[::-1]
            ],
        }
        for name, table in (
            ("checkpoints", events.filter(is_checkpoint)),
            ("others", events.filter(pc.invert(is_checkpoint))),
        )
    }


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    rows = [(key, _setting_text(value)) for key, value in leaves(config)]
    lengths = accumulate(len(key) + len(value) + 20 for key, value in rows)
    return {"count": len(rows), "rows": rows[: bisect(list(lengths), _CONFIG_CHARACTERS)]}


def _setting_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shorten(text, _LONGEST_VALUE)


def _film(visit: Visit) -> Path | None:
    path = visit.run.run.path
    film = (path if path.is_dir() else path.parent) / FILM
    return film if film.is_file() else None
