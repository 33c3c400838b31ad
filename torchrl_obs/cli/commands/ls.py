"""``torchrl-obs ls``."""

import os
from pathlib import Path
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import JsonFlag
from torchrl_obs.cli.screen import open_screen, print_json, tell, waiting
from torchrl_obs.cli.views import cells
from torchrl_obs.run.listing import list_runs
from torchrl_obs.run.synthetic import SYNTHETIC


def ls(
    folder: Annotated[
        str, typer.Argument(metavar="DIR", help="A folder, or a log of several runs.")
    ] = ".",
    as_json: JsonFlag = False,
) -> None:
    """List the recordings and logs under a folder, the latest first."""
    with waiting("Searching"):
        runs = list_runs(Path(os.path.expanduser(folder)))
    if as_json:
        return print_json(runs)
    if not runs:
        tell(f"No runs under {Path(folder).absolute()}.")
        tell("To record one, pass run_dir to PostTrainingLogger, or use Recorder(run_dir).")
        return None
    screen = open_screen()
    rows = [
        [
            run["name"],
            cells.status(run["status"]),
            run["step"],
            cells.percent_done(run),
            run["reward"],
            run["attempts"] or None,
            screen.recency(run["updated"]),
        ]
        for run in runs
    ]
    columns = ["~name", "status", ">step", ">progress", ">reward", ">attempts", "active"]
    notes = [SYNTHETIC if run["algorithm"] == SYNTHETIC else None for run in runs]
    if any(notes):
        columns.append("note")
        rows = [[*row, note] for row, note in zip(rows, notes, strict=True)]
    screen.table(columns, rows)
    for run in runs:
        if run["status"] == "unreadable":
            tell(f"Warning: cannot read {run['name']}. {run['error']}")
    return None
