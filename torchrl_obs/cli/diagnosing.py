"""What the commands ``doctor`` and ``watch`` share."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchrl_obs.cli.views.findings import Curves
from torchrl_obs.recording.layout import RecordingError

if TYPE_CHECKING:
    from torchrl_obs.doctor.config import Config
    from torchrl_obs.doctor.findings import Finding, Report
    from torchrl_obs.run.run import Run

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


def describe(run: "Run") -> dict[str, Any]:
    from torchrl_obs.run.listing import describe_status
    from torchrl_obs.run.summary import run_name

    where = {"name": run_name(run), "path": str(run.location), "format": run.format}
    return where | describe_status(run.attempts())


def curves_of(run: "Run", findings: "Sequence[Finding]", points: int) -> Curves:
    """The outline of the signal, or the metric, that each finding names."""
    from torchrl_obs.run.columns import each_column
    from torchrl_obs.run.trend import bucket_starts, trend

    shown = {f.signature: f.evidence["signal"] for f in findings if "signal" in f.evidence}
    if not shown:
        return {}
    series = dict(each_column(run.signals()))
    series |= each_column(run.metrics([name for name in shown.values() if name not in series]))
    starts = {n: bucket_starts(series[n].steps, points) for n in shown.values() if n in series}
    return {
        signature: (name, starts[name].tolist(), trend(series[name], starts[name]))
        for signature, name in shown.items()
        if name in series
    }
