"""What each slot of a replay buffer adds to the statistics of its contents."""

import functools
import zlib
from typing import Any

import numpy as np
import torch
from torchrl.data import ConsumingSampler, ListStorage

from torchrl_obs.guard import Guard
from torchrl_obs.logger.batch.layout import Batch, is_batch
from torchrl_obs.logger.batch.rollouts import Rollouts
from torchrl_obs.logger.batch.turns import Reading, Turns
from torchrl_obs.logger.tensors import Floats, Metrics

# The key in stats() of each quantity's mean.
MEANS = {
    "reward": "reward_mean",
    "seq_length": "seq_length_mean",
    "step_count": "step_count_mean",
    "kl_penalty": "kl_penalty_to_ref_mean",
    "policy_version": "policy_version_mean",
}
_QUANTITIES = [name for name in MEANS if name != "seq_length"]
_LAYOUT_KEYS = (
    "done",
    "prompt_tokens",
    "response_tokens",
    "padded",
    "attention_mask",
    "assistant_mask",
)
_OLDEST_VERSION = -1
TOTALS_PER_SLOT = 2 * len(MEANS) + 1


@functools.cache
def reading_id(reading: Reading) -> int:
    """A number that is equal for readings that give a buffer the same statistics."""
    keys = [getattr(reading.keys, name) for name in (*_QUANTITIES, *_LAYOUT_KEYS)]
    return zlib.crc32(ascii([*keys, reading.reward_reduction]).encode())


def count_key(mean_key: str) -> str:
    return mean_key.replace("_mean", "_count")


def filled_slots(storage: Any) -> range:
    size = len(storage)
    # A storage with a time axis counts turns, and its slots are whole sequences.
    return range(storage.shape[0] if size and storage.ndim > 1 else size)


def unconsumed_slots(buffer: Any) -> Any:
    """The slots that can still be sampled, or ``None`` for a buffer that consumes nothing.

    With ``consume_after_n_samples``, a used row stays in the storage until a write replaces it.
    """
    if not isinstance(buffer.sampler, ConsumingSampler):
        return None
    if not len(buffer):  # Which also brings the mask up to date.
        return np.empty(0, np.intp)
    return np.flatnonzero(buffer.sampler._live_mask.cpu().numpy()[: len(buffer.storage)])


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
        rollouts = Rollouts(Turns(Batch(items), _QUANTITIES, reading, guard, "buffer"))
        turns = rollouts.batch.turns_per_sequence
        if turns is None or len(turns) != slots:
            turns = np.full(slots, rollouts.batch.size // slots)
        slot_of_row = np.repeat(np.arange(slots), turns)
        slot_of_rollout = slot_of_row[rollouts.last_rows]
        found = {name: (slot_of_rollout, values) for name, values in rollouts.values.items()}
        if rollouts.lengths is not None:
            rows = rollouts.finished_rows
            found["seq_length"] = slot_of_row[rows], rollouts.lengths[rows]
        for position, name in enumerate(MEANS):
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
    """The means that the slots define, the count behind each, and ``policy_version_min``."""
    sums = totals[:_OLDEST_VERSION].sum(1).reshape(-1, 2).tolist()
    statistics: Metrics = {}
    for key, (total, count) in zip(MEANS.values(), sums, strict=True):
        if count:
            statistics |= {key: total / count, count_key(key): int(count)}
    if "policy_version_mean" in statistics:
        statistics["policy_version_min"] = float(totals[_OLDEST_VERSION].min())
    return statistics
