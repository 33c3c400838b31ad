"""``torchrl-obs watch``."""

import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchrl_obs.cli.diagnosing import ConfigOption, curves_of, describe, exit_status, read_config
from torchrl_obs.cli.inputs import RunArgument, SignalOption, _overrides, as_argument
from torchrl_obs.cli.screen import Styled, open_screen, tell
from torchrl_obs.cli.views import findings, prose
from torchrl_obs.run.strict_json import to_json

if TYPE_CHECKING:
    from torchrl_obs.doctor.findings import Finding, Report
    from torchrl_obs.run.run import Run

WEBHOOK_VARIABLE = "TORCHRL_OBS_WEBHOOK"
_LONGEST_POLL_S = 86400


def watch(
    path: RunArgument,
    poll: Annotated[float, typer.Option(metavar="S", help="Seconds between looks.")] = 5.0,
    webhook: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar=WEBHOOK_VARIABLE,
            help="Post warnings and critical findings here, as Slack's JSON.",
        ),
    ] = None,
    wait_for_restart: Annotated[
        float, typer.Option(metavar="S", min=0, help="Go on this long after the run has ended.")
    ] = 0.0,
    once: Annotated[bool, typer.Option("--once", help="Look once, and exit.")] = False,
    state: Annotated[
        str | None, typer.Option(metavar="FILE", help="Where to remember what was reported.")
    ] = None,
    config: ConfigOption = None,
    signal: SignalOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object per line.")] = False,
) -> None:
    """Follow a run until it ends, and report each finding once."""
    from torchrl_obs.doctor.watch import Watcher
    from torchrl_obs.doctor.webhook import Webhook

    if not 0 < poll <= _LONGEST_POLL_S:
        raise typer.BadParameter(f"--poll must be above 0, and at most {_LONGEST_POLL_S}")
    if math.isnan(wait_for_restart):
        raise typer.BadParameter("--wait-for-restart must be a number")
    watcher = Watcher(
        path,
        _JsonLines() if as_json else _Printer(path),
        webhook=None if webhook is None else Webhook(webhook),
        config=read_config(config),
        signals=_overrides(signal or []),
        state=None if state is None else Path(os.path.expanduser(state)),
    )
    if once:
        watcher.check_once()
    else:
        watcher.follow(poll, wait_for_restart)
    raise exit_status(watcher.report)


class _Printer:
    note = staticmethod(tell)

    def __init__(self, path: str) -> None:
        self._path, self._screen = path, open_screen()

    def found(self, run: "Run", finding: "Finding") -> None:
        screen = self._screen
        curves = curves_of(run, [finding], findings.trend_points(screen.width))
        argument = as_argument(self._path, run)
        findings.print_failure(screen, [finding], curves, argument, full=not screen.width)
        sys.stdout.flush()

    def ended(self, run: "Run", report: "Report") -> None:
        about = describe(run)
        self._screen.line("")
        self._screen.line(Styled(prose.headline(about), "bold"))
        if about["error"]:
            self._screen.fields([("error", Styled(about["error"].rstrip(), "red"))])
        findings.print_verdict(self._screen, report)
        sys.stdout.flush()


class _JsonLines:
    note = staticmethod(tell)

    def found(self, run: "Run", finding: "Finding") -> None:
        self._write({"event": "finding", **finding.to_dict()})

    def ended(self, run: "Run", report: "Report") -> None:
        not_checked = report.to_dict()["not_checked"]
        self._write({"event": "ended", **describe(run), "not_checked": not_checked})

    def _write(self, event: dict[str, Any]) -> None:
        sys.stdout.buffer.write(f"{to_json(event)}\n".encode())
        sys.stdout.flush()
