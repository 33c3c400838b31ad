"""The statistics that ``batch/*`` and ``rollout/*`` share."""

import math

import numpy as np

from torchrl_obs.logger.batch.table import RolloutTable
from torchrl_obs.logger.tensors import Floats, Metrics

QUANTITIES = ("reward", "task_reward", "reward_components", "advantage", "policy_version")

_REPORTED = {
    "reward": ("mean", "std", "min", "max", "missing"),
    "advantage": ("mean", "std", "missing"),
    "seq_length": ("mean", "max"),
    "staleness": ("mean", "max"),
    "policy_version": ("min",),
}


def rollout_statistics(table: RolloutTable, max_new_tokens: int | None) -> Metrics:
    """The statistics of each quantity that the rollouts have, without a prefix.

    Gives ``num_rollouts``, ``unfinished`` for a batch with a time axis, ``truncated_frac``, what
    ``_REPORTED`` lists, and the mean of the task reward and of each reward component.
    """
    if not table.count and not table.unfinished:
        return {}
    metrics: Metrics = {"num_rollouts": table.count}
    if table.unfinished is not None:
        metrics["unfinished"] = table.unfinished
    if not table.count:
        return metrics

    quantities = dict(table.values)
    if table.turn_lengths is not None:
        quantities["seq_length"] = lengths = finite(table.turn_lengths)
        if max_new_tokens is not None and lengths.size:
            metrics["truncated_frac"] = float((lengths >= max_new_tokens).mean())
    for name, values in quantities.items():
        summary = describe(values)
        for statistic in _REPORTED.get(name, ("mean",)):
            if statistic in summary:
                metrics[f"{name}_{statistic}"] = summary[statistic]
    return metrics


def finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def describe(values: Floats) -> Metrics:
    """Each of mean, sample std, min and max that the finite values define, and how many are not.

    >>> describe(np.array([1.0, math.nan, 3.0]))
    {'missing': 1, 'mean': 2.0, 'min': 1.0, 'max': 3.0, 'std': 1.4142135623730951}
    """
    kept = finite(values)
    count = len(kept)
    summary: Metrics = {"missing": len(values) - count}
    if count:
        low, high = float(kept.min()), float(kept.max())
        # Equal values must come back exactly, with no spread at all.
        mean = low if low == high else float(kept.sum()) / count
        summary.update(mean=mean, min=low, max=high)
        if count > 1:
            summary["std"] = math.sqrt(float(np.square(kept - mean).sum()) / (count - 1))
    return summary
