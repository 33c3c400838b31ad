"""A run that goes on sampling and takes no step, so that its curves have no points to judge."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.progress import is_full_score
from torchrl_obs.doctor.statistics import confidence

if TYPE_CHECKING:
    from torchrl_obs.run.run import Run

_BATCH_SIZE = "rollout/num_rollouts"
_STEPS_COMPARED = 8
_IDLE_SHARE = 0.9


def standstill(seen: Observations, min_batches: int) -> Symptom | None:
    """Many batches at the last step, in whose groups no rollout stands out to learn from."""
    if seen.is_live or "reward_mean" not in seen.series:
        return None
    steps = seen.series["reward_mean"].steps
    first, last = int(steps[-_STEPS_COMPARED - 1 :][0]), int(steps[-1])
    recent = seen.run.samples(["group_id", "reward_total"], (first, last))
    recent = recent.filter(pc.is_finite(recent["reward_total"]))
    latest = recent.filter(pc.field("step") == last)
    batches = len(latest) // _batch_size(seen.run, recent, last)
    if batches < min_batches:
        return None
    # An evaluation is large too, but has one rollout for a prompt, or some that stand out.
    by_group = latest.drop_null().group_by("group_id").aggregate([("reward_total", "list")])
    groups = [rewards for rewards in by_group["reward_total_list"].to_pylist() if len(rewards) > 1]
    idle = sum(np.median(rewards) == max(rewards) for rewards in groups)
    if not groups or idle < _IDLE_SHARE * len(groups):
        return None
    level = float(np.mean(latest["reward_total"].to_numpy()))
    told = (
        f"No step has followed {len(latest):,} rollouts, or about {batches:,} batches. Hardly any "
        f"earns more than most of its group, and their mean reward is {level:.3g}."
    )
    may_be_solved = is_full_score(max(map(max, groups))) or (
        seen.reward is not None and seen.reward.is_at_its_top
    )
    if may_be_solved:
        told += " If the reward is as high as it can be, the task is solved."
    return Symptom(
        "warning" if may_be_solved or batches < 2 * min_batches else "critical",
        last,
        confidence(batches, min_batches),
        told,
        {"level": level, "rollouts": len(latest), "batches": batches},
    )


def _batch_size(run: "Run", recent: pa.Table, last: int) -> int:
    """The rollouts of an earlier step, or else of one call. With neither, all are one batch."""
    steps = recent["step"].to_numpy()
    counts = np.unique(steps[steps < last], return_counts=True)[1]
    if len(counts):
        return int(np.median(counts))
    logged = run.metrics([_BATCH_SIZE], last)[_BATCH_SIZE].to_pylist()
    return max(1, round(logged[0]) if logged and logged[0] >= 1 else len(recent))
