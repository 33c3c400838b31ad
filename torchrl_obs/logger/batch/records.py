"""Each rollout as the dict that ``Recorder.log_samples`` takes."""

import math
from typing import Any

from torchrl_obs.logger.batch.rollouts import Rollouts
from torchrl_obs.recording.samples import prompt_id

_RENAMED = {"reward": "reward_total"}
_COMPONENT = "reward/"


def rollout_records(
    rollouts: Rollouts, group_ids: dict[int, Any], max_new_tokens: int | None
) -> list[dict[str, Any]]:
    """The numbers of each rollout. Its length is that of its last response.

    Args:
        rollouts: The finished rollouts of a batch.
        group_ids: By rollout, for a batch that has no ids of its own.
        max_new_tokens: The token limit, if known.
    """
    records: list[dict[str, Any]] = [{} for _ in range(len(rollouts))]
    for name, values in rollouts.values.items():
        for record, value in zip(records, values.tolist(), strict=True):
            if name.startswith(_COMPONENT):
                record.setdefault("reward_components", {})[name.removeprefix(_COMPONENT)] = value
            elif name != "policy_version" or math.isfinite(value):
                record[_RENAMED.get(name, name)] = value

    if rollouts.lengths is not None:
        lengths = rollouts.lengths[rollouts.last_rows].tolist()
        for record, length in zip(records, lengths, strict=True):
            if math.isfinite(length):
                record["completion_len"] = int(length)
                record["truncated"] = None if max_new_tokens is None else length >= max_new_tokens

    ids, prompts = rollouts.batch.labels(rollouts.keys.group_id), rollouts.prompts()
    prompt_ids = {prompt: prompt_id(prompt) for prompt in set(prompts or ())}
    for rollout, (record, row) in enumerate(zip(records, rollouts.first_rows, strict=True)):
        record["group_id"] = ids[row] if ids else group_ids.get(rollout)
        record["prompt_id"] = prompt_ids[prompts[row]] if prompts else None
    return records
