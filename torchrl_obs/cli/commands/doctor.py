"""``torchrl-obs doctor``."""

from typing import Annotated

import typer

from torchrl_obs.cli.diagnosing import ConfigOption, exit_status, read_config
from torchrl_obs.cli.inputs import (
    FullFlag,
    JsonFlag,
    RunArgument,
    SignalOption,
    as_argument,
    open_run,
)
from torchrl_obs.cli.screen import counted_progress, open_screen, print_json, waiting
from torchrl_obs.cli.views import findings, prose
from torchrl_obs.cli.views.problems import print_problems


def doctor(
    path: RunArgument,
    config: ConfigOption = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Say where the halt policy would have stopped it.")
    ] = False,
    signal: SignalOption = None,
    full: FullFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what went wrong in a run, and when. Exits with 1 on a critical finding."""
    from torchrl_obs.doctor import diagnosis
    from torchrl_obs.doctor.outline import describe_run, outlines_of

    settings, screen = read_config(config), open_screen()
    with open_run(path, signal) as run:
        if replay:
            with counted_progress("Replaying") as count:
                report = diagnosis.replay(run, config=settings, on_progress=count)
        else:
            with waiting("Examining"):
                report = diagnosis.examine(run, settings)
        about = describe_run(run)
        points = findings.trend_points(screen.width)
        curves = {} if as_json else outlines_of(run, report.findings, points)
    if as_json:
        print_json({**report.to_dict(), "run": about})
        raise exit_status(report)
    full = full or screen.width is None
    screen.heading(prose.headline(about))
    findings.print_verdict(screen, report)
    if replay:
        findings.print_replay(screen, report)
    for failure in report.failures():
        findings.print_failure(screen, failure, curves, as_argument(path, run), full)
    findings.print_not_checked(screen, report, full)
    print_problems(screen, run.problems, run.format)
    raise exit_status(report)
