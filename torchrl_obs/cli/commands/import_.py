"""``torchrl-obs import``."""

import os
from pathlib import Path
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import JsonFlag, open_run
from torchrl_obs.cli.screen import print_json, progress, tell
from torchrl_obs.cli.views.problems import warn_of
from torchrl_obs.formats import counted


def import_(
    source: Annotated[str, typer.Argument(metavar="RUN", help="Any log that show opens.")],
    dest: Annotated[str, typer.Argument(metavar="DIR", help="A folder with no recording in it.")],
    as_json: JsonFlag = False,
) -> None:
    """Make a recording of another trainer's log."""
    from torchrl_obs.run.columns import metric_steps
    from torchrl_obs.run.importing import check_free, save_as_recording

    run_dir = Path(os.path.expanduser(dest))
    check_free(run_dir)  # Before the reading, which may take long.
    with open_run(source) as run, progress("Importing") as track:
        counts = {
            "attempts": len(run.attempts()),
            "steps": len(metric_steps(run)),
            "metrics": len(run.metric_names()),
            "rollouts": sum(len(part.read([])) for part in run.parts("samples")),
        }
        save_as_recording(run, run_dir, track)
    if as_json:
        report = {"source": str(run.location), "format": run.format, "destination": str(run_dir)}
        return print_json(report | counts | {"problems": run.problems})
    warn_of(run.problems)
    listed = ", ".join(counted(count, noun.removesuffix("s")) for noun, count in counts.items())
    return tell(f"Wrote {listed} to {run_dir}")
