"""Keep the checkpoint that a halted training would go back to from ``save_total_limit``."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from transformers.trainer_utils import sort_checkpoints

# The doctor needs about this many values of a curve after an onset to tell it from noise.
_POINTS_TO_SEE_A_FAILURE = 20


def delete_old_checkpoints(
    output_dir: str, limit: int, state: Any, onsets: Callable[[], Iterable[int]]
) -> None:
    """As the trainer does, but for those from before a failure, whether seen or not.

    Args:
        onsets: The steps at which the failures that go on began.
    """
    best = state.best_model_checkpoint
    by_age = sort_checkpoints(output_dir, use_mtime=True, best_model_checkpoint=best)
    old = set(map(Path, by_age[:-limit])) - {best and Path(best)}
    saved = _by_step(output_dir, before=state.global_step + 1)
    delay = _POINTS_TO_SEE_A_FAILURE * max(state.logging_steps, 1)
    old -= {saved[step] for step in _before_unseen_failures(saved, state.global_step, delay)}
    if old:
        old -= {last_checkpoint(output_dir, before=onset) for onset in onsets()}
    for folder in old:
        shutil.rmtree(folder, ignore_errors=True)


def last_checkpoint(output_dir: str, before: int) -> Path | None:
    saved = _by_step(output_dir, before)
    return saved[max(saved)] if saved else None


def _before_unseen_failures(saved: Iterable[int], now: int, delay: float) -> list[int]:
    """The last step that is ``delay`` ago, or else the first, and the one to take its place.

    >>> _before_unseen_failures([10, 20, 30, 40, 50, 60], now=65, delay=30)
    [30, 60]
    """
    steps = sorted(saved)
    safe = [step for step in steps if step <= now - delay][-1:] or steps[:1]
    return safe + [step for step in steps if step >= safe[0] + delay][:1]


def _by_step(output_dir: str, before: int) -> dict[int, Path]:
    return {
        int(step): folder
        for folder in Path(output_dir).glob("checkpoint-*")
        if (step := folder.name.removeprefix("checkpoint-")).isdecimal() and int(step) < before
    }
