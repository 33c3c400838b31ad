"""Find the runs under a folder, and say how each is doing. It reads no metrics."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchrl_obs.recording.layout import FOLDER, RecordingError
from torchrl_obs.run.attempts import Attempt, is_run, load_attempts
from torchrl_obs.signals import signal_sources


def list_runs(folder: Path) -> list[dict[str, Any]]:
    """A summary of each run under ``folder``, the most recently active first."""
    if not folder.is_dir():
        raise RecordingError(
            f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}."
        )
    runs = []
    for path in _find_runs(folder):
        name = str(path.relative_to(folder)) if path != folder else path.absolute().name
        try:
            summary = summarize(load_attempts(path, problems=[]))
        except (OSError, RecordingError) as error:
            summary = summarize([]) | {"status": "unreadable", "error": str(error)}
        runs.append({"name": name, "path": str(path), **summary})
    return sorted(runs, key=lambda run: (-(run["updated"] or 0), run["name"]))


def summarize(attempts: list[Attempt]) -> dict[str, Any]:
    """Status, progress and the latest reward. The reward is as old as the last heartbeat."""
    if not attempts:
        keys = ("error", "algorithm", "step", "total_steps", "reward", "started", "updated")
        return {"status": "lost", **dict.fromkeys(keys), "attempts": 0, "job_url": None}
    latest = attempts[-1]
    info = latest.lead.info
    # An attempt that has logged nothing yet has replaced nothing.
    active = next((a for a in reversed(attempts) if a.lead.state.last_step is not None), latest)
    rewards = active.lead.state.rewards
    return {
        "status": latest.status,
        "error": latest.lead.state.error,
        "algorithm": info.algorithm,
        "step": active.lead.last_step(),
        "total_steps": info.total_steps,
        "reward": rewards.get(signal_sources(rewards).get("reward_mean", "")),
        "started": attempts[0].lead.info.started,
        "updated": max(writer.state.time for writer in latest.writers),
        "attempts": len(attempts),
        "job_url": info.job_url,
    }


def _find_runs(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, children, _ in os.walk(folder, followlinks=True):
        identity = os.stat(parent)[1:3]  # Inode and device, since links can form a loop.
        if identity in seen:
            children.clear()
            continue
        seen.add(identity)
        if FOLDER in children and is_run(Path(parent)):
            children.remove(FOLDER)
            yield Path(parent)
        children[:] = sorted(child for child in children if not child.startswith("."))
