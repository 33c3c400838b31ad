"""``torchrl-obs report``."""

from pathlib import Path
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import JsonFlag, RunArgument, SignalOption, open_run
from torchrl_obs.cli.screen import open_screen, print_json, waiting
from torchrl_obs.cli.views.problems import print_problems


def report(
    path: RunArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write. Default: NAME-report.html."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace FILE even if it is not an earlier page.")
    ] = False,
    signal: SignalOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a run's findings, charts and config as one HTML file."""
    from torchrl_obs.web.report import write_report

    with open_run(path, signal) as run, waiting("Writing"):
        written = write_report(run, output, force)
    if as_json:
        print_json({"output": str(written), "problems": run.problems})
    else:
        screen = open_screen()
        screen.line(f"Wrote {written}")
        print_problems(screen, run.problems, run.format)
