"""Each rollout as the dict that ``Recorder.log_samples`` takes."""

import math
from collections.abc import Sequence
from typing import Any

from torchrl_obs.logger.batch.table import Label, RolloutTable

_RENAMED = {"reward": "reward_total"}
_COMPONENT = "reward/"


def rollout_records(
    table: RolloutTable, group_ids: Sequence[Label], max_new_tokens: int | None
) -> list[dict[str, Any]]:
    """The numbers of each rollout. Its length is that of its last response.

    Args:
        table: The finished rollouts of a batch.
        group_ids: For each of them.
        max_new_tokens: The token limit, if known.
    """
    labels = zip(group_ids, table.prompt_ids or [None] * table.count, strict=True)
    records: list[dict[str, Any]] = [{"group_id": g, "prompt_id": p} for g, p in labels]
    for name, values in table.values.items():
        for record, value in zip(records, values.tolist(), strict=True):
            if name.startswith(_COMPONENT):
                record.setdefault("reward_components", {})[name.removeprefix(_COMPONENT)] = value
            elif name != "policy_version" or math.isfinite(value):
                record[_RENAMED.get(name, name)] = value

    if table.last_lengths is not None:
        for record, length in zip(records, table.last_lengths.tolist(), strict=True):
            if math.isfinite(length):
                record["completion_len"] = int(length)
                record["truncated"] = None if max_new_tokens is None else length >= max_new_tokens
    return records
