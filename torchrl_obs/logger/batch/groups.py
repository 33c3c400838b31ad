"""Statistics over the groups of rollouts that share a prompt."""

from collections import defaultdict
from typing import Any

import numpy as np

from torchrl_obs.guard import MetricError
from torchrl_obs.logger.batch.keys import DEFAULT_KEYS
from torchrl_obs.logger.batch.table import RolloutTable
from torchrl_obs.logger.tensors import Metrics


def whole_groups(table: RolloutTable, group_size: int | None, *, sampled: bool) -> list[list[int]]:
    """The rollouts of each group that is known to be whole.

    Args:
        table: Grouped by their id, else by their prompt.
        group_size: Shows which groups are whole, and parts a prompt that was drawn twice.
        sampled: The batch was drawn from a buffer. It then has groups only if all are whole.
    """
    if sampled and (group_size is None or table.count % group_size):
        return []
    ids = table.group_ids
    members: defaultdict[Any, list[int]] = defaultdict(list)
    for rollout, label in enumerate(ids or table.prompt_ids or ()):
        members[label].append(rollout)
    members.pop(None, None)
    groups = list(members.values())
    if group_size is None:
        # Prompts that came up unequally often are no sign of groups.
        return groups if ids or len(set(map(len, groups))) == 1 else []
    groups = [
        group[stop - group_size : stop]
        for group in groups
        for stop in range(group_size, len(group) + 1, group_size)
    ]
    if sampled and (len(groups) * group_size < table.count or table.repeats):
        return []
    return groups


def group_statistics(
    table: RolloutTable, groups: list[list[int]], success_threshold: float | None
) -> Metrics:
    """``zero_variance_group_frac``, ``group_reward_std_mean``, ``pass_at_1`` and ``pass_at_k``.

    A group with a missing reward is not whole, and a group of one has no variance.
    """
    reward = table.values.get("task_reward", table.values.get("reward"))
    if reward is None or not groups:
        return {}
    if table.shaped:
        raise MetricError(
            "A KL transform has shaped the reward, so equal rewards no longer look equal. Keep the "
            f"task's own reward under {DEFAULT_KEYS.task_reward}, or name it with "
            "set_keys(task_reward=...)."
        )
    finite = np.isfinite(reward).tolist()
    if not all(finite):
        groups = [group for group in groups if all(finite[rollout] for rollout in group)]
        if not groups:
            return {}
    sizes = np.array([len(group) for group in groups])
    starts = np.cumsum(sizes) - sizes
    reward = reward[[rollout for group in groups for rollout in group]]

    metrics = {}
    if (several := sizes > 1).any():
        shifted = reward - np.repeat(reward[starts], sizes)  # Equal rewards become exact zeros.
        deviation = shifted - np.repeat(np.add.reduceat(shifted, starts) / sizes, sizes)
        variance = np.add.reduceat(deviation**2, starts)[several] / (sizes[several] - 1)
        all_equal = np.maximum.reduceat(reward, starts) == np.minimum.reduceat(reward, starts)
        metrics["zero_variance_group_frac"] = float(all_equal[several].mean())
        metrics["group_reward_std_mean"] = float(np.sqrt(variance).mean())
    if success_threshold is not None:
        successes = np.add.reduceat((reward >= success_threshold).astype(int), starts)
        metrics["pass_at_1"] = float((successes / sizes).mean())
        metrics["pass_at_k"] = float((successes > 0).mean())
    return metrics
