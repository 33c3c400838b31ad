"""A whole run."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torchrl_obs.cli.screen import Cell, Screen, Styled
from torchrl_obs.cli.views import cells, sections

_MAX_TREND_POINTS = 48
_GOOD_TREND_POINTS = 20
_MIN_TREND_POINTS = 10
# Three numbers, and the gaps between five columns.
_NUMBERS_WIDTH = 3 * 9 + 4 * 2
_OUTLINE = [">last", ">min", ">max", "trend"]


def trend_points(width: int | None, names: Iterable[str], sources: Iterable[str]) -> int:
    """How long a sparkline can be beside these names, and their sources if there is room."""
    if width is None:
        return _MAX_TREND_POINTS
    room = width - _NUMBERS_WIDTH - max(map(len, names), default=0)
    if (rest := room - max((len(name) + 2 for name in sources), default=0)) >= _GOOD_TREND_POINTS:
        room = rest
    return max(_MIN_TREND_POINTS, min(_MAX_TREND_POINTS, room))


def print_run(
    screen: Screen, run: dict[str, Any], argument: Callable[[int | None], str], full: bool
) -> None:
    """``argument`` gives the run, or one of its attempts, as it is typed in a command."""
    screen.heading(run["name"])
    screen.fields(_facts(screen, run))
    _print_attempts(screen, run, argument)
    _print_signals(screen, run["signals"], bool(run["metrics"]))
    if run["metrics"]:
        screen.heading("Metrics")
        screen.table(["~metric", *_OUTLINE], _outline_rows(run["metrics"]))
    _print_not_finite(screen, run["metrics"])
    sections.print_phases(screen, run["phases"])
    sections.print_events(screen, run["events"], run["event_count"], full)
    sections.print_rollout_count(screen, run["rollouts"], f"torchrl-obs samples {argument(None)}")


def _facts(screen: Screen, run: dict[str, Any]) -> Iterator[tuple[str, Cell]]:
    environment = run["environment"]
    yield "status", cells.status(run["status"])
    if run["error"]:
        yield cells.ending(run["status"], run["error"])
    log = environment.get("log", {})
    yield "format", log.get("format")
    yield "source", log.get("source")
    yield "algorithm", run["algorithm"]
    if done := cells.percent_done(run):
        yield "step", f"{run['step']} of {run['total_steps']} ({done})"
    else:
        yield "step", "none yet" if run["step"] is None else run["step"]
    yield "started", screen.moment(run["started"])
    yield "updated", screen.moment(run["updated"])
    if run["started"]:
        yield "elapsed", screen.duration(max(0.0, run["updated"] - run["started"]))
    yield "path", run["path"]
    yield "job", run["job_url"]
    yield from environment.get("job", {}).items()
    yield "command", shlex.join(environment.get("command", [])) or None
    if commit := environment.get("git_commit"):
        yield "commit", commit + (" with local changes" if environment.get("git_dirty") else "")
    versions = environment.get("versions", {})
    yield "versions", ", ".join(f"{name} {number}" for name, number in versions.items()) or None


def _print_attempts(
    screen: Screen, run: dict[str, Any], argument: Callable[[int | None], str]
) -> None:
    history = run["history"]
    if len(history) < 2:
        return
    screen.heading("Attempts")
    rows = [
        [
            attempt["attempt"],
            cells.status(attempt["status"]),
            screen.moment(attempt["started"]),
            attempt["first_step"],
            attempt["last_step"],
        ]
        for attempt in history
    ]
    screen.table([">attempt", "status", "started", ">first step", ">last step"], rows)
    if run["attempt"] is not None:
        screen.line(f"This is attempt {run['attempt']} alone, and whole.")
        return
    replaced = [attempt for attempt in history if attempt["replaced_by"]]
    for attempt in replaced:
        text = "Attempt {replaced_by} replaces attempt {attempt} from step {replaced_from_step} on."
        screen.line(Styled(text.format_map(attempt), "yellow"))
    example = (replaced or history[:1])[-1]["attempt"]
    screen.note(f"Open an attempt whole: torchrl-obs show {argument(example)}")


def _print_signals(screen: Screen, signals: dict[str, Any], has_metrics: bool) -> None:
    if has_metrics:
        screen.heading("Signals")
    sources = {signal: " and ".join(outline["metrics"]) for signal, outline in signals.items()}
    rows = _outline_rows(signals)
    if rows and _has_room_for_sources(screen, signals):
        rows = [[*row, source] for row, source in zip(rows, sources.values(), strict=True)]
        screen.table(["~signal", *_OUTLINE, "~from"], rows)
    elif rows:
        screen.table(["~signal", *_OUTLINE], rows)
        screen.heading("Signals are read from")
        screen.fields(sources.items())
    if has_metrics and "reward_mean" not in signals:
        screen.note("No metric is known as a training reward. Name one: --signal reward_mean=KEY")


def _has_room_for_sources(screen: Screen, signals: dict[str, Any]) -> bool:
    source = max(len(outline["metric"]) for outline in signals.values())
    trend = max(len(outline["trend"]) for outline in signals.values())
    needed = max(map(len, signals)) + _NUMBERS_WIDTH + trend + 2 + source
    return screen.width is None or needed <= screen.width


def _outline_rows(outlines: dict[str, Any]) -> list[list[Cell]]:
    return [
        [name, o["last"], o["min"], o["max"], cells.sparkline(o["trend"], o["min"], o["max"])]
        for name, o in outlines.items()
    ]


def _print_not_finite(screen: Screen, metrics: dict[str, Any]) -> None:
    rows = [
        [name, outline["not_finite"], outline["first_not_finite_step"]]
        for name, outline in metrics.items()
        if outline["not_finite"]
    ]
    if rows:
        screen.heading(f"NaN or infinite ({cells.NOT_FINITE} in a trend)")
        screen.table(["~metric", ">steps", ">first step"], rows)
