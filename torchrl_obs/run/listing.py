"""Find the runs under a folder, and say how each is doing. Of recordings it reads no metrics."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchrl_obs.importers.search import search
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.attempts import Attempt, is_run, load_attempts
from torchrl_obs.run.location import BEFORE_NAME, Location, recognise, run_names
from torchrl_obs.signals import candidates

# A log has no summary and must be read whole, so a larger file is listed without its progress.
MAX_LISTED_BYTES = 32 << 20


def list_runs(folder: Path) -> list[dict[str, Any]]:
    """A summary of each run under ``folder``, or in a file, the most recently active first."""
    if os.path.isfile(folder) and (log := recognise(folder)):
        sources = [log]
    else:
        os.scandir(folder).close()  # Only folders further down may be unreadable.
        sources = [Location(*found) for found in search(folder)]
    runs = []
    for source in sources:
        path = source.path
        name = str(path.relative_to(folder)) if path != folder else path.resolve().name
        for location, summary in _summaries(source):
            suffix = "" if location.run is None else BEFORE_NAME + location.run
            kind = location.importer and location.importer.FORMAT
            runs.append({"name": name + suffix, "path": str(location), "format": kind, **summary})
    return sorted(runs, key=lambda run: (-(run["updated"] or 0), run["name"]))


def describe_status(attempts: list[Attempt]) -> dict[str, Any]:
    """Status, progress and the latest reward. The reward is as old as the last heartbeat."""
    if not attempts:
        keys = ("error", "algorithm", "step", "total_steps", "reward", "started", "updated")
        return {"status": "lost", **dict.fromkeys(keys), "attempts": 0, "job_url": None}
    latest = attempts[-1]
    info = latest.lead.info
    # An attempt that has logged nothing yet has replaced nothing.
    writers = (writer for attempt in reversed(attempts) for writer in attempt.writers)
    active = next((w for w in writers if w.state.last_step is not None), latest.lead)
    rewards = active.state.rewards
    return {
        "status": latest.status,
        "error": latest.error,
        "algorithm": info.algorithm,
        "step": active.last_step(),
        "total_steps": info.total_steps,
        "reward": next((rewards[m.name] for m in candidates(rewards).get("reward_mean", ())), None),
        "started": attempts[0].lead.info.started or None,
        "updated": max(max(w.state.time, w.info.started) for w in latest.writers) or None,
        "attempts": len(attempts),
        "job_url": info.job_url,
    }


def describe_unreadable(cause: str) -> dict[str, Any]:
    return describe_status([]) | {"status": "unreadable", "error": cause}


def describe_unread(modified: float) -> dict[str, Any]:
    """A log of which only the time of its last change is known."""
    return describe_status([]) | {"status": "unknown", "updated": modified}


def _summaries(source: Location) -> Iterator[tuple[Location, dict[str, Any]]]:
    try:
        if source.importer is None:
            if is_run(source.path):
                yield source, describe_status(readable_attempts(source.path))
        else:
            yield from _of_log(source)
    except (OSError, RecordingError, ImportError) as error:
        yield source, describe_unreadable(str(error))


def _of_log(source: Location) -> Iterator[tuple[Location, dict[str, Any]]]:
    from torchrl_obs.run.foreign import ForeignLog, size_and_time

    size, modified = size_and_time(source.path)
    unread = describe_unread(modified)
    names = run_names(source) if size <= MAX_LISTED_BYTES else []
    for location in [source._replace(run=name) for name in names] or [source]:
        is_small = size * max(1, len(names)) <= MAX_LISTED_BYTES
        summary = describe_status(ForeignLog(location).attempts([])) if is_small else unread
        yield location if len(names) > 1 else source, summary


def readable_attempts(path: Path) -> list[Attempt]:
    """Those of a recording. It is an error if it has writers, and none can be read."""
    problems: list[str] = []
    attempts = load_attempts(path, problems)
    if problems and not attempts:
        raise RecordingError(problems[0])
    return attempts
