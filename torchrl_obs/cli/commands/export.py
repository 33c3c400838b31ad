"""``torchrl-obs export``."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import RunArgument, open_run
from torchrl_obs.cli.screen import print_json, progress, tell
from torchrl_obs.cli.views.problems import warn_of
from torchrl_obs.formats import counted
from torchrl_obs.recording.layout import Stream
from torchrl_obs.run import export as exporting
from torchrl_obs.run.export import FILE_FORMATS, Format, Target


def export(
    path: RunArgument,
    dest: Annotated[
        str | None,
        typer.Argument(metavar="DEST", help="A file, or a tracker's folder. Default: stdout."),
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="DEST", help="The same as DEST.")
    ] = None,
    to: Annotated[
        Format | None,
        typer.Option("--format", "--to", help="What to write. Default: by DEST's suffix, or csv."),
    ] = None,
    table: Annotated[Stream, typer.Option(help="What to export.")] = "metrics",
    project: Annotated[str | None, typer.Option(metavar="NAME", help="The W&B project.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace DEST if it exists.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Report as JSON. With no DEST, print the rows as JSON.")
    ] = False,
) -> None:
    """Export a run to a file, TensorBoard or W&B."""
    from torchrl_obs.run.export.source import Source

    if dest is not None and output is not None:
        raise typer.BadParameter("give DEST or --output, not both")
    named = output if dest is None else dest
    file = None if named in (None, "-") else Path(os.path.expanduser(named or ""))
    target = Target(to or _default_format(file, as_json), file, force, project)
    _check(target, table, as_json)

    rows_on_screen = target.is_file and file is None and sys.stdout.isatty()
    with open_run(path) as run, progress("Exporting", shown=not rows_on_screen) as track:
        source = Source(run, table, track)
        location = exporting.export(source, target)
    warn_of(run.problems)
    if location is None:
        return
    if as_json:
        report = {"destination": location, "format": target.format, "table": table}
        print_json(report | {"rows": source.rows, "problems": run.problems})
    else:
        tell(f"Wrote {counted(source.rows, 'row')} of {table} to {location}")


def _default_format(file: Path | None, as_json: bool) -> Format:
    if file is None:
        return "json" if as_json else "csv"
    if file.suffix.lower() not in FILE_FORMATS:
        raise typer.BadParameter(
            f"the format of {file} is unknown. Pass --format, or use {', '.join(FILE_FORMATS)}"
        )
    return FILE_FORMATS[file.suffix.lower()]


def _check(target: Target, table: Stream, as_json: bool) -> None:
    if target.path is None and target.format == "parquet":
        raise typer.BadParameter("Parquet needs a DEST")
    if target.path is None and target.format == "csv" and as_json:
        raise typer.BadParameter("CSV and --json cannot share stdout. Give a DEST")
    if not target.is_file and table != "metrics":
        raise typer.BadParameter(f"{target.format} takes only metrics. Export {table} to a file")
    if target.project is not None and target.format != "wandb":
        raise typer.BadParameter("--project needs --to wandb")
