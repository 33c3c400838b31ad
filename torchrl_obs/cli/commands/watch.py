"""``torchrl-obs watch``."""

import math
import os
from pathlib import Path
from typing import Annotated

import typer

from torchrl_obs.cli.diagnosing import ConfigOption, exit_status, read_config
from torchrl_obs.cli.inputs import RunArgument, SignalOption, reading, signal_overrides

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
    """Follow a run until it ends, and report each finding once. Exits as doctor does."""
    from torchrl_obs.cli.views.watch import JsonLines, Printer
    from torchrl_obs.doctor.watch import Watcher
    from torchrl_obs.doctor.webhook import Webhook

    if not 0 < poll <= _LONGEST_POLL_S:
        raise typer.BadParameter(
            f"--poll must be above 0 and at most {_LONGEST_POLL_S}, not {poll:g}"
        )
    if path.startswith(("http://", "https://")):
        raise typer.BadParameter("RUN is a path. A URL goes after --webhook")
    if math.isnan(wait_for_restart):
        raise typer.BadParameter("--wait-for-restart must be 0 or more, not nan")
    watcher = Watcher(
        path,
        JsonLines() if as_json else Printer(path),
        webhook=None if webhook is None else Webhook(webhook),
        config=read_config(config),
        signals=signal_overrides(signal),
        state=None if state is None else Path(os.path.expanduser(state)),
    )
    with reading():
        if once:
            watcher.check_once()
        else:
            watcher.follow(poll, wait_for_restart)
    raise exit_status(watcher.report)
