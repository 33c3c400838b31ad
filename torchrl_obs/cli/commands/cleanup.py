"""``torchrl-obs cleanup``."""

import math
import os
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from torchrl_obs.cli.inputs import JsonFlag
from torchrl_obs.cli.screen import open_screen, print_json, progress, tell, waiting
from torchrl_obs.cli.views import cells
from torchrl_obs.cli.views.problems import warn_of
from torchrl_obs.formats import counted, size
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.cleanup import find_recordings, if_abandoned, remove


def cleanup(
    folder: Annotated[
        str, typer.Argument(metavar="DIR", help="A folder of recordings, at any depth.")
    ],
    older_than_days: Annotated[
        float, typer.Option(metavar="N", help="Only those whose newest record is this old.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    include_lost: Annotated[
        bool, typer.Option("--include-lost", help="Also those whose process died with no word.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove old recordings that failed or were cancelled. Other files stay."""
    if not 0 <= older_than_days < math.inf:
        raise typer.BadParameter(f"--older-than-days must be 0 or more, not {older_than_days:g}")
    if not folder:  # As from a shell variable that is not set.
        raise typer.BadParameter("DIR is empty. For this folder, pass a dot")
    root, before = Path(os.path.expanduser(folder)), time.time() - older_than_days * 86400
    with waiting("Searching"):
        recordings = find_recordings(root)
    removed, problems, lost_kept, has_failed = [], [], 0, False
    with progress("Looking" if dry_run else "Removing") as track:
        for path in track(recordings):
            name = str(path.relative_to(root)) if path != root else root.resolve().name
            found = None
            try:
                if not (found := if_abandoned(path, before)):
                    continue
                if found.status == "lost" and not include_lost:
                    lost_kept += 1
                elif dry_run or remove(found, keep_folder=path == root):
                    facts = {"status": found.status, "updated": found.updated, "bytes": found.size}
                    removed.append({"name": name, "path": str(path), **facts})
            except (OSError, RecordingError) as error:
                problems.append(f"{name} was not removed. {error}")
                has_failed |= found is not None
    report = {"dry_run": dry_run, "recordings": removed, "lost_kept": lost_kept}
    (print_json if as_json else _show)(report | {"problems": problems})
    if has_failed:  # Or a job that is to free the disk would seem to work.
        raise typer.Exit(2)


def _show(report: dict[str, Any]) -> None:
    screen, runs = open_screen(), report["recordings"]
    rows = [
        [
            run["name"],
            cells.status(run["status"]),
            screen.recency(run["updated"]),
            size(run["bytes"]),
        ]
        for run in runs
    ]
    if rows:
        screen.table(["~name", "status", "active", ">size"], rows)
        verb = "Would remove" if report["dry_run"] else "Removed"
        total = size(sum(run["bytes"] for run in runs))
        tell(f"{verb} {counted(len(runs), 'recording')}, {total}.")
    else:
        tell("Nothing was removed." if report["problems"] else "Nothing to remove.")
    if lost := report["lost_kept"]:
        tell(f"Kept {counted(lost, 'lost recording')}, which --include-lost would remove.")
    warn_of(report["problems"])
