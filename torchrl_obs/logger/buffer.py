"""``buffer/*``: statistics of everything in a replay buffer."""

from typing import Any

import numpy as np
import torch
from torchrl.data import ListStorage, ReplayBuffer

from torchrl_obs.guard import Guard
from torchrl_obs.logger.batch.layout import is_batch
from torchrl_obs.logger.batch.rollouts import Reading, Rollouts
from torchrl_obs.logger.tensors import Floats, Metrics

# The key in stats() of each quantity's mean.
_MEANS = {
    "reward": "reward_mean",
    "seq_length": "seq_length_mean",
    "step_count": "step_count_mean",
    "kl_penalty": "kl_penalty_to_ref_mean",
    "policy_version": "policy_version_mean",
}
_QUANTITIES = [name for name in _MEANS if name != "seq_length"]
_OLDEST_VERSION = -1
TOTALS_PER_SLOT = 2 * len(_MEANS) + 1


def filled_slots(storage: Any) -> range:
    size = len(storage)
    # A storage with a time axis counts turns, and its slots are whole sequences.
    return range(storage.shape[0] if size and storage.ndim > 1 else size)


def stored_items(storage: Any, slots: Any) -> Any:
    """What these slots hold. No transform runs, as one may change rows or draw random numbers."""
    if isinstance(storage, ListStorage):
        return ListStorage.get(storage, np.asarray(slots).tolist())  # Without stacking them.
    return storage.get(torch.as_tensor(slots))


def slot_totals(items: Any, slots: int, reading: Reading, guard: Guard) -> Floats:
    """What each of a buffer's ``slots`` items adds to its statistics.

    Returns:
        A column per item: the sum and the count of each quantity, then the oldest policy version.
    """
    totals = np.zeros((TOTALS_PER_SLOT, slots))
    totals[_OLDEST_VERSION] = np.inf
    if not slots or not is_batch(items):
        return totals
    with guard("the statistics of the buffer's contents", "Check what the buffer holds."):
        rollouts = Rollouts(items, _QUANTITIES, reading, guard, "buffer")
        turns = rollouts.batch.turns_per_sequence
        if turns is None or len(turns) != slots:
            turns = np.full(slots, rollouts.batch.size // slots)
        slot_of_row = np.repeat(np.arange(slots), turns)
        slot_of_rollout = slot_of_row[rollouts.last_rows]
        found = {name: (slot_of_rollout, values) for name, values in rollouts.values.items()}
        if rollouts.lengths is not None:
            rows = rollouts.finished_rows
            found["seq_length"] = slot_of_row[rows], rollouts.lengths[rows]
        for position, name in enumerate(_MEANS):
            if name in found:
                owners, values = found[name]
                kept = np.isfinite(values)
                owners, values = owners[kept], values[kept]
                totals[2 * position] = np.bincount(owners, values, slots)
                totals[2 * position + 1] = np.bincount(owners, minlength=slots)
                if name == "policy_version":
                    np.minimum.at(totals[_OLDEST_VERSION], owners, values)
    return totals


def content_statistics(totals: Floats) -> Metrics:
    """The means that the slots define, and ``policy_version_min``."""
    sums = totals[:_OLDEST_VERSION].sum(1).reshape(-1, 2).tolist()
    pairs = zip(_MEANS.values(), sums, strict=True)
    statistics = {key: total / count for key, (total, count) in pairs if count}
    if "policy_version_mean" in statistics:
        statistics["policy_version_min"] = float(totals[_OLDEST_VERSION].min())
    return statistics


def buffer_metrics(
    buffer: Any, policy_version: float | None, reading: Reading, guard: Guard
) -> Metrics:
    """``buffer/{size,write_count,utilization,staleness_mean,staleness_max}`` and the means."""
    # Tracked statistics count only if they were read with the logger's keys.
    if adapts := hasattr(type(buffer), "track_with"):
        buffer.track_with(reading, guard)
    comparable = adapts or reading == Reading()
    stats = buffer.stats()
    counters = [key for key in ("size", "write_count", "utilization") if key in stats]
    metrics = {key: stats[key] for key in counters}

    contents = {}
    if comparable and stats.get("tracked"):
        contents = stats
    elif stats.get("size") and hasattr(buffer, "__getitem__"):
        with guard("buffer/*_mean", "Use a TrackedReplayBuffer, which needs no scan."):
            contents = content_statistics(_scan(buffer, stats["size"], reading, guard))
    metrics |= {key: contents[key] for key in _MEANS.values() if key in contents}
    mean_version = metrics.pop("policy_version_mean", None)
    if policy_version is not None and mean_version is not None:
        metrics["staleness_mean"] = policy_version - mean_version
        metrics["staleness_max"] = policy_version - contents["policy_version_min"]
    return metrics


def _scan(buffer: Any, size: int, reading: Reading, guard: Guard) -> Floats:
    if isinstance(buffer, ReplayBuffer) and buffer.service_backend == "direct":
        slots = filled_slots(buffer.storage)
        return slot_totals(stored_items(buffer.storage, slots), len(slots), reading, guard)
    items = buffer[:]
    return slot_totals(items, size if isinstance(items, dict) else len(items), reading, guard)
