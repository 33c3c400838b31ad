"""``buffer/*``: statistics of everything in a replay buffer."""

from collections.abc import Sequence
from typing import Any

import msgspec
from torchrl.data import ReplayBuffer

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.actor_reads import ActorReads
from torchrl_obs.logger.batch.turns import Reading
from torchrl_obs.logger.buffer_contents import (
    MEANS,
    content_statistics,
    count_key,
    filled_slots,
    reading_id,
    slot_totals,
    stored_items,
    unconsumed_slots,
)
from torchrl_obs.logger.fields import Fields
from torchrl_obs.logger.means import weighted_mean
from torchrl_obs.logger.tensors import Floats, Metrics

_COUNTERS = ("size", "write_count", "utilization", "capacity")
_CONTENTS = (*MEANS.values(), *map(count_key, MEANS.values()), "policy_version_min")
_SCAN_CURE = "Use a TrackedReplayBuffer, which needs no scan."


class BufferStats(msgspec.Struct):
    """What a rank saw in its buffer.

    Attributes:
        shared: It lives in another process, so all ranks are taken to see the same one.
    """

    values: Metrics
    shared: bool


def read_buffer(buffer: Any, reading: Reading, guard: Guard, reads: ActorReads) -> BufferStats:
    is_local = isinstance(buffer, ReplayBuffer) and buffer.service_backend == "direct"
    if adapts := hasattr(type(buffer), "track_with"):
        buffer.track_with(reading, guard)
    stats = buffer.stats() if is_local else reads.stats(buffer)
    # Tracked statistics count only if they were read with the logger's keys.
    read_with = stats.get("keys_id", reading_id(Reading()))
    contents = {}
    if stats.get("tracked") and (
        adapts or reading_id(reading) in (read_with, reading_id(Reading()))
    ):
        contents = stats
    elif stats.get("size") and hasattr(buffer, "__getitem__"):
        with guard("buffer/*_mean", _SCAN_CURE):
            if is_local:
                totals = _scan_storage(buffer, reading, guard)
            elif stats.get("storage_size", 0) > stats["size"]:
                raise MetricError(f"Its consumed rows cannot be told from the others. {_SCAN_CURE}")
            else:
                items = reads.contents(buffer)
                slots = stats["size"] if isinstance(items, dict) else len(items)
                totals = slot_totals(items, slots, reading, guard)
            contents = content_statistics(totals)

    fields = Fields(guard)
    fields.add({key: stats[key] for key in _COUNTERS if key in stats}, "buffer/")
    fields.add({key: contents[key] for key in _CONTENTS if key in contents}, "buffer/")
    values = {name.removeprefix("buffer/"): value for name, value in fields.read().values.items()}
    is_remote = type(buffer).__module__.startswith("torchrl.") and not is_local
    return BufferStats(values, shared=is_remote or getattr(buffer, "shared", None) is True)


def buffer_metrics(parts: Sequence[tuple[BufferStats, float | None]]) -> Metrics:
    """``buffer/*`` of all ranks' buffers as one, from each one's statistics and policy version."""
    shared = [part for part in parts if part[0].shared]
    distinct = [part for part in parts if not part[0].shared] + shared[:1]
    buffers = [stats.values | _staleness(stats.values, version) for stats, version in distinct]

    def having(key: str) -> list[Metrics]:
        return [buffer for buffer in buffers if key in buffer]

    metrics = {}
    for key in ("size", "write_count"):
        if found := having(key):
            metrics[key] = sum(buffer[key] for buffer in found)
    weights = {key: count_key(key) for key in MEANS.values()} | {"utilization": "capacity"}
    weights["staleness_mean"] = weights.pop("policy_version_mean")
    for key, weight in weights.items():
        if found := having(key):
            metrics[key] = weighted_mean([b[key] for b in found], [b.get(weight, 1) for b in found])
    if found := having("staleness_max"):
        metrics["staleness_max"] = max(buffer["staleness_max"] for buffer in found)
    return {f"buffer/{key}": value for key, value in metrics.items()}


def _staleness(values: Metrics, version: float | None) -> Metrics:
    if version is None or "policy_version_mean" not in values:
        return {}
    return {
        "staleness_mean": version - values["policy_version_mean"],
        "staleness_max": version - values["policy_version_min"],
    }


def _scan_storage(buffer: Any, reading: Reading, guard: Guard) -> Floats:
    if (slots := unconsumed_slots(buffer)) is None:
        slots = filled_slots(buffer.storage)
    return slot_totals(stored_items(buffer.storage, slots), len(slots), reading, guard)
