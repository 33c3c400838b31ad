"""What the commands ``doctor`` and ``watch`` share."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from torchrl_obs.recording.layout import RecordingError

if TYPE_CHECKING:
    from torchrl_obs.doctor.config import Config
    from torchrl_obs.doctor.findings import Report

CRITICAL = 1

ConfigOption = Annotated[
    str | None, typer.Option("--config", metavar="FILE.toml", help="Thresholds to change.")
]


def read_config(path: str | None) -> "Config":
    from torchrl_obs.doctor.config import ConfigError, load_config
    from torchrl_obs.doctor.registry import signatures

    signatures()  # Now, while a plug-in that fails to load can still say so.
    try:
        return load_config(path)
    except ConfigError as error:
        raise RecordingError(str(error)) from None


def exit_status(report: "Report") -> typer.Exit:
    sys.stdout.flush()  # Output that cannot be written decides the status.
    return typer.Exit(CRITICAL if report.is_critical else 0)
