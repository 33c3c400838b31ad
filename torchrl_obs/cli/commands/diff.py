"""``torchrl-obs diff``."""

from typing import Annotated

import typer

from torchrl_obs.cli.inputs import FullFlag, JsonFlag, SignalOption, open_run
from torchrl_obs.cli.screen import open_screen, print_json, waiting
from torchrl_obs.cli.views.diff import print_diff, trend_points


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="Any run that show opens.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to compare it with.")],
    prompts: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many prompts to show.")
    ] = 10,
    signal: SignalOption = None,
    full: FullFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Say how two runs differ, and from which step."""
    from torchrl_obs.doctor import diff as comparison

    screen = open_screen()
    points = trend_points(None if as_json else screen.width)
    with open_run(a, signal) as first, open_run(b, signal) as second, waiting("Comparing"):
        differences = comparison.diff(first, second, prompts, points)
    if as_json:
        return print_json(differences)
    return print_diff(screen, differences, full or screen.width is None)
