"""``torchrl-obs show``."""

from functools import partial
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import (
    FullFlag,
    JsonFlag,
    RunArgument,
    SignalOption,
    as_argument,
    open_run,
)
from torchrl_obs.cli.screen import open_screen, print_json
from torchrl_obs.cli.views import sections
from torchrl_obs.cli.views.problems import print_problems
from torchrl_obs.cli.views.run import print_run, trend_points
from torchrl_obs.cli.views.step import print_step
from torchrl_obs.run.synthetic import is_synthetic


def show(
    path: RunArgument,
    step: Annotated[int | None, typer.Option(metavar="N", min=0, help="Only this step.")] = None,
    config: Annotated[bool, typer.Option("--config", help="Print the config too.")] = False,
    signal: SignalOption = None,
    full: FullFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Summarize a run, or one of its steps."""
    from torchrl_obs.run.summary import summarize_run, summarize_step

    screen = open_screen()
    with open_run(path, signal) as run:
        if step is None:
            width = None if as_json else screen.width
            summary = summarize_run(run, partial(trend_points, width))
        else:
            summary = summarize_step(run, step) | {"config": run.config}
            summary["synthetic"] = is_synthetic(run.attempts())
    if as_json:
        print_json(summary)
        return
    full = full or screen.width is None
    if step is None:
        print_run(screen, summary, partial(as_argument, path, run), full)
    else:
        print_step(screen, summary, as_argument(path, run), full)
    if config:
        sections.print_config(screen, summary["config"])
    print_problems(screen, summary["problems"], summary["format"])
