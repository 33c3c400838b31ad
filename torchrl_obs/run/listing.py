"""Find the runs under a folder, and say how each is doing. It reads no metrics."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchrl_obs.recording.layout import FOLDER, FORMAT_FILE, RecordingError
from torchrl_obs.run.attempts import Attempt, is_run, load_attempts
from torchrl_obs.signals import signal_sources


def list_runs(folder: Path) -> list[dict[str, Any]]:
    """A summary of each run under ``folder``, the most recently active first."""
    os.scandir(folder).close()  # Only folders further down may be unreadable.
    runs = []
    for path in _candidates(folder):
        try:
            if not is_run(path):
                continue
            summary = describe_status(_readable_attempts(path))
        except (OSError, RecordingError) as error:
            summary = describe_status([]) | {"status": "unreadable", "error": str(error)}
        name = str(path.relative_to(folder)) if path != folder else path.resolve().name
        runs.append({"name": name, "path": str(path), **summary})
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
        "reward": rewards.get(signal_sources(rewards).get("reward_mean", "")),
        "started": attempts[0].lead.info.started,
        "updated": max(max(w.state.time, w.info.started) for w in latest.writers),
        "attempts": len(attempts),
        "job_url": info.job_url,
    }


def _readable_attempts(path: Path) -> list[Attempt]:
    problems: list[str] = []
    attempts = load_attempts(path, problems)
    if problems and not attempts:
        raise RecordingError(problems[0])
    return attempts


def _candidates(folder: Path) -> Iterator[Path]:
    """Each folder that may hold a recording, once. Links are followed last, so real names win."""
    seen = set()
    pending = deque([folder])
    while pending:
        path = pending.pop()
        try:
            identity = path.stat()[1:3]  # Inode and device, since links can form a loop.
            if identity in seen:
                continue
            seen.add(identity)
            children = [entry for entry in os.scandir(path) if not entry.name.startswith(".")]
        except PermissionError:
            yield path
            continue
        except OSError:  # It was deleted just now, or is a link that leads to no folder.
            continue
        for child in children:
            if child.name == FOLDER:
                yield path
                if os.path.exists(os.path.join(child, FORMAT_FILE)):
                    continue
            if child.is_symlink():
                pending.appendleft(path / child.name)
            elif child.is_dir():
                pending.append(path / child.name)
