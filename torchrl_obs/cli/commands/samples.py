"""``torchrl-obs samples``."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from torchrl_obs.cli.inputs import FullFlag, JsonFlag, RunArgument, open_run
from torchrl_obs.cli.screen import Screen, open_screen, print_json, progress
from torchrl_obs.cli.views.problems import print_problems
from torchrl_obs.cli.views.rollout import print_rollout
from torchrl_obs.formats import counted
from torchrl_obs.run.synthetic import is_synthetic

if TYPE_CHECKING:
    from torchrl_obs.run.rollouts.search import Found

_WINDOW = 10
_COLUMNS = {
    None: "step",
    "advantage": "advantage",
    "reward": "reward_total",
    "length": "completion_len",
}


def samples(
    path: RunArgument,
    sort: Annotated[
        Literal["advantage", "reward", "length"] | None,
        typer.Option(help="Highest first. Default: the latest step first."),
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Turn the order around.")] = False,
    around: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Only steps near N, nearest first."),
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(metavar="W", min=0, help=f"Steps on each side of N. Default: {_WINDOW}."),
    ] = None,
    grep: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only rollouts with this text, in any case.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many rollouts to show.")] = 10,
    full: FullFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Read, rank and search a run's rollouts."""
    from torchrl_obs.run.rollouts.search import find_samples
    from torchrl_obs.run.strict_json import to_objects
    from torchrl_obs.run.summary import nearest_steps

    if window is not None and around is None:
        raise typer.BadParameter("--window needs --around")
    window = _WINDOW if window is None else window
    steps = None if around is None else (max(0, around - window), around + window)
    with open_run(path) as run:
        with progress("Searching") as track:
            parts = track(run.parts("samples", steps))
            found = find_samples(parts, limit, _COLUMNS[sort], reverse, grep, around)
        nearest, synthetic = [], is_synthetic(run.attempts())
        if around is not None and not found.searched:
            nearest = nearest_steps(run, around, ["samples"])
    rollouts = to_objects(found.rows, "samples")
    if as_json:
        counts = {key: value for key, value in found._asdict().items() if key != "rows"}
        print_json(
            {"samples": rollouts, **counts, "nearest_steps": nearest, "problems": run.problems}
        )
        return
    screen = open_screen()
    for number, rollout in enumerate(rollouts, 1):
        print_rollout(screen, f"#{number}", rollout, full or screen.width is None, grep)
    _print_counts(screen, found, steps, grep, nearest)
    if synthetic:
        screen.note("This run is synthetic.")
    if len(found.rows) and found.rows[_COLUMNS[sort]].null_count == len(found.rows):
        screen.line(f"None of them has a recorded {sort}, so they are not sorted.")
    print_problems(screen, run.problems, run.format)


def _print_counts(
    screen: Screen,
    found: "Found",
    steps: tuple[int, int] | None,
    grep: str | None,
    nearest: list[int],
) -> None:
    where = ""
    if steps:
        where = (
            f" at step {steps[0]}" if steps[0] == steps[1] else " in steps {} to {}".format(*steps)
        )
    if len(found.rows):
        screen.line("")
    if not found.searched:
        hint = f" Nearest steps with some: {', '.join(map(str, nearest))}." if nearest else ""
        screen.line(f"No rollouts were recorded{where}.{hint}")
        return
    total = counted(found.searched, "rollout") + where
    if grep:
        total = f"{found.matched:,} that match, among {total}"
    if found.matched:
        screen.note(f"Showing {len(found.rows):,} of {total}.")
    else:
        screen.line(f"No match in {counted(found.searched, 'rollout')}{where}.")
    if found.text_left_out:
        effect = " and could not be searched" if grep else ""
        screen.note(f"The text of {found.text_left_out:,} was left out of the recording{effect}.")
