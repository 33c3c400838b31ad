"""Two runs, side by side."""

from collections import defaultdict
from typing import Any

from torchrl_obs.cli.screen import Cell, Screen, Styled
from torchrl_obs.cli.views import cells, prose
from torchrl_obs.cli.views.curves import sparklines
from torchrl_obs.cli.views.problems import print_problems

_VALUE_CHARACTERS = 120
_PROMPT_CHARACTERS = 100
_REWARDS = {"eval_reward": "held-out", "reward_mean": "training"}
# A name, a step and two numbers, with the gaps between six columns.
_NUMBERS_WIDTH = 24 + 8 + 2 * 8 + 5 * 2


def trend_points(width: int | None) -> int:
    return 24 if width is None else max(8, min(32, (width - _NUMBERS_WIDTH) // 2))


def print_diff(screen: Screen, diff: dict[str, Any], full: bool) -> None:
    screen.heading("Runs")
    screen.fields((side.upper(), prose.headline(diff[side])) for side in "ab")
    _print_config(screen, diff["config"], full)
    _print_rewards(screen, diff["signals"])
    _print_signals(screen, diff["signals"], diff["not_compared"])
    has_parted = any(row["parts_at_step"] is not None for row in diff["signals"])
    if has_parted and any(row["key"].endswith("seed") for row in diff["config"] or ()):
        screen.note("The seeds differ, which can part two runs by itself.")
    _print_prompts(screen, diff["prompts"], full)
    for side in "ab":
        problems = [f"{side.upper()}: {problem}" for problem in diff[side]["problems"]]
        print_problems(screen, problems, diff[side]["format"])


def _print_config(screen: Screen, differences: list[dict[str, Any]] | None, full: bool) -> None:
    def value(difference: dict[str, Any], side: str) -> Cell:
        if side not in difference:
            return Styled("not set", "dim")
        return prose.brief(cells.as_text(difference[side]), _VALUE_CHARACTERS, full)

    screen.heading("Config")
    if differences:
        rows = ([row["key"], value(row, "a"), value(row, "b")] for row in differences)
        screen.table(["~setting", "~A", "~B"], rows)
    else:
        screen.note("It takes a config in both runs." if differences is None else "The same.")


def _print_rewards(screen: Screen, signals: list[dict[str, Any]]) -> None:
    """What a run is judged by. Among the signals, these come wherever their steps put them."""

    def told(row: dict[str, Any]) -> str:
        a, b = (screen.styled(row[side]).text for side in "ab")
        until = f" to {row['rejoins_at_step']}" if row["rejoins_at_step"] else ""
        return f"{a} in A and {b} in B, apart from step {row['parts_at_step']}{until}"

    parted = {row["signal"]: row for row in signals if row["parts_at_step"] is not None}
    if lines := [(label, told(parted[name])) for name, label in _REWARDS.items() if name in parted]:
        screen.heading("Rewards that part")
        screen.fields(lines)


def _print_signals(
    screen: Screen, signals: list[dict[str, Any]], not_compared: list[dict[str, str]]
) -> None:
    screen.heading("Signals that part, the earliest first")
    parted = [row for row in signals if row["parts_at_step"] is not None]
    if parted:
        columns = ["~signal", ">at step", ">A", ">B", "trend of A", "trend of B"]
        screen.table(columns, map(_signal_row, parted))
    else:
        screen.line("None parts beyond its noise." if signals else "None could be compared.")
    rejoin = [
        f"{s['signal']} at step {s['rejoins_at_step']}" for s in parted if s["rejoins_at_step"]
    ]
    alike = [row["signal"] for row in signals if row["parts_at_step"] is None]
    by_reason = defaultdict(list)
    for row in not_compared:
        by_reason[row["reason"]].append(row["signal"])
    notes = [("meet again", ", ".join(rejoin)), ("alike", ", ".join(alike))]
    notes += [("left out", f"{', '.join(names)}: {reason}") for reason, names in by_reason.items()]
    if any(text for _, text in notes):
        screen.line("")
        screen.fields((label, Styled(text, "dim")) for label, text in notes if text)


def _signal_row(row: dict[str, Any]) -> list[Cell]:
    trends = [row["trend_a"], row["trend_b"]]
    drawn = sparklines(trends, row["trend_steps"], row["parts_at_step"], "yellow")
    name = Styled(row["signal"], "bold" if row["signal"] in _REWARDS else "")
    return [name, row["parts_at_step"], row["a"], row["b"], *drawn.lines]


def _print_prompts(screen: Screen, prompts: list[dict[str, Any]] | None, full: bool) -> None:
    screen.heading("Prompts whose mean rewards differ most")
    if not prompts:
        screen.note("No prompt has rewards in both runs." if prompts is None else "None differs.")
        return
    rows = (
        [
            row["a"],
            row["b"],
            f"{row['rollouts_a']}, {row['rollouts_b']}",
            prose.brief(row["prompt_text"] or row["prompt_id"], _PROMPT_CHARACTERS, full),
        ]
        for row in prompts
    )
    screen.table([">A", ">B", ">rollouts", "~prompt"], rows)
