"""The sections that the view of a run and the view of a step share."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from torchrl_obs.cli.screen import Screen
from torchrl_obs.cli.views.cells import as_text
from torchrl_obs.formats import counted
from torchrl_obs.text import shorten

_MESSAGE_CHARACTERS = 300


def print_phases(screen: Screen, phases: list[dict[str, Any]]) -> None:
    for process, its_phases in itertools.groupby(phases, key=lambda phase: phase["process"]):
        screen.heading("Time by phase" if process is None else f"Time by phase in {process}")
        _print_times(screen, its_phases)
    if any(phase["length_only"] for phase in phases):
        screen.note("The log gives the lengths of its phases only, not when they ran.")


def _print_times(screen: Screen, phases: Iterable[dict[str, Any]]) -> None:
    rows = [
        [
            phase["name"] if phase["parent"] is None else f"{phase['parent']} > {phase['name']}",
            screen.duration(phase["total_s"]),
            None if phase["share"] is None else f"{phase['share']:.0%}",
            phase["calls"],
            screen.duration(phase["mean_s"]),
        ]
        for phase in phases
    ]
    screen.table(["~phase", ">total", ">share", ">calls", ">mean"], rows)


def print_events(screen: Screen, events: list[dict[str, Any]], total: int, full: bool) -> None:
    if not events:
        return
    screen.heading(
        "Events" if total == len(events) else f"Latest {len(events)} of {total:,} events"
    )
    rows = [
        [
            event["step"],
            screen.moment(event["time"]),
            event["kind"],
            event["message"] if full else shorten(event["message"], _MESSAGE_CHARACTERS),
        ]
        for event in events
    ]
    screen.table([">step", "time", "~kind", "~message"], rows)


def print_rollout_count(
    screen: Screen, rollouts: dict[str, Any], command: str, if_none: str = "None were recorded."
) -> None:
    screen.heading("Rollouts")
    if not rollouts["count"]:
        screen.note(if_none)
        return
    left_out = rollouts["text_left_out"]
    screen.line(
        f"{counted(rollouts['count'], 'rollout')}, {rollouts['with_text']:,} with text."
        + (f" The text of {left_out:,} was left out of the recording." if left_out else "")
    )
    screen.note(f"Read them: {command}")


def print_config(screen: Screen, config: dict[str, Any]) -> None:
    screen.heading("Config")
    screen.fields(_flattened(config))
    if not config:
        screen.note("None was recorded.")


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, as_text(value)
