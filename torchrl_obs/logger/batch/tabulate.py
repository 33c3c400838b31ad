"""From a batch in any layout to the table of its rollouts."""

import functools
import itertools
from typing import Any

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.batch.episodes import Episodes
from torchrl_obs.logger.batch.keys import Key
from torchrl_obs.logger.batch.layout import SAMPLED_INDEX, Batch
from torchrl_obs.logger.batch.rollouts import Rollouts
from torchrl_obs.logger.batch.statistics import QUANTITIES, finite
from torchrl_obs.logger.batch.table import RolloutTable
from torchrl_obs.logger.batch.text import rollout_text
from torchrl_obs.logger.batch.turns import Reading, Turns
from torchrl_obs.logger.dtensor import local_batch
from torchrl_obs.logger.tensors import as_tensor
from torchrl_obs.recording.samples import prompt_id
from torchrl_obs.recording.values import as_text

_LAYOUT_CURE = "Check the batch's layout, and its done key."


class Tabulation:
    """Starts the work on the batch's device, which :meth:`table` waits for.

    Args:
        data: The batch.
        reading: Keys and reward reduction.
        guard: What fails costs only itself.
        episodes: Of the series that the batch belongs to: a collector's, or a buffer's.
        grouped: Whether to read what tells their groups.
    """

    def __init__(
        self, data: Any, reading: Reading, guard: Guard, episodes: Episodes, *, grouped: bool
    ) -> None:
        self._episodes, fresh = episodes, episodes.fresh
        self._keys, self._guard, self._fresh, self._grouped = reading.keys, guard, fresh, grouped
        self._prefix = "rollout" if fresh else "batch"
        self._turns = None
        with guard(f"{self._prefix}/*", _LAYOUT_CURE):
            batch = Batch(local_batch(data))
            labels = self._label_keys(batch) if grouped and batch.size else []
            self._turns = Turns(
                batch, QUANTITIES, reading, guard, self._prefix, labels, in_order=fresh
            )

    def table(self) -> RolloutTable | None:
        """``None`` if the batch cannot be read."""
        if self._turns is not None:
            with self._guard(f"{self._prefix}/*", _LAYOUT_CURE):
                return self._tabulate(Rollouts(self._turns, self._episodes))
        return None

    def _label_keys(self, batch: Batch) -> list[Key]:
        keys = self._keys
        sources = keys.prompt, keys.prompt_text, keys.prompt_tokens
        wanted = self._fresh or keys.group_id not in batch
        self._prompt_key = next((key for key in sources if wanted and key in batch), None)
        index = None if self._fresh else SAMPLED_INDEX
        mask = keys.attention_mask if self._prompt_key == keys.prompt_tokens else None
        return [keys.group_id, *filter(None, [index, self._prompt_key, mask])]

    def _tabulate(self, rollouts: Rollouts) -> RolloutTable:
        batch, keys = rollouts.batch, self._keys
        table = RolloutTable(count=len(rollouts), values=rollouts.values)
        table.unfinished = rollouts.unfinished
        if (lengths := rollouts.lengths) is not None:
            table.turn_lengths = rollouts.turn_lengths
            table.last_lengths = lengths[rollouts.last_rows]
            table.tokens = float(finite(lengths).sum())
        if not table.count:
            return table
        self._check_keys(batch)
        if any(key in batch for key in (keys.history, keys.response_text, keys.prompt_text)):
            table.texts = functools.partial(rollout_text, rollouts)
        if self._grouped:
            lost = f"{self._prefix}/zero_variance_group_frac and the other group statistics"
            with self._guard(lost, "Check the batch's group ids and prompts.", site="groups"):
                self._add_groups(table, rollouts)
        return table

    def _add_groups(self, table: RolloutTable, rollouts: Rollouts) -> None:
        batch, rows = rollouts.batch, rollouts.first_rows.tolist()
        if ids := batch.labels(self._keys.group_id):
            plain = {label: _plain_label(label) for label in set(ids)}
            table.group_ids = [plain[ids[row]] for row in rows]
        if self._prompt_key and (prompts := batch.labels(self._prompt_key)):
            table.prompts_are_text = self._prompt_key != self._keys.prompt_tokens
            if not table.prompts_are_text:
                prompts = self._without_padding(batch, prompts)
            hashes = {prompt: prompt_id(prompt) for prompt in set(prompts)}
            table.prompt_ids = [hashes[prompts[row]] for row in rows]
        table.repeats = not self._fresh and batch.repeats_a_row()
        if "task_reward" not in table.values and "reward" in table.values:
            table.shaped = self._keys.kl_penalty in batch and rollouts.reward_is_shaped()

    def _without_padding(self, batch: Batch, prompts: list[Any]) -> list[Any]:
        """Each rank, and each call of generation, pads to a width of its own."""
        masks = batch.column(self._keys.attention_mask)
        responses = batch.column(self._keys.response_tokens)
        prompts = [(prompt,) if isinstance(prompt, int) else prompt for prompt in prompts]
        for row, prompt in enumerate(prompts if masks else ()):
            after = max(0, responses.widths[row]) if responses else 0
            if masks and prompt and masks.widths[row] >= len(prompt) + after:
                mask = as_tensor(batch.item(self._keys.attention_mask, row)).reshape(-1)
                prompts[row] = tuple(itertools.compress(prompt, mask[: len(prompt)].tolist()))
        return prompts

    def _check_keys(self, batch: Batch) -> None:
        """A batch may lack any key, but the reward and the keys that the user named are missed."""
        named, prefix = self._keys.overridden(), self._prefix
        if "reward" not in named and self._keys.reward not in batch:
            self._guard.warn(
                "reward",
                f"{prefix}/reward_* is left out. The batch has no {self._keys.reward}. Name its "
                "reward with set_keys(reward=...).",
            )
        for name, key in named.items():
            # Advantages are often added later, by the buffer.
            if key not in batch and not (name == "advantage" and self._fresh):
                with self._guard(f"the {prefix}/* metrics that need {name}", site=name):
                    raise MetricError(f"The batch has no {key}. Correct set_keys({name}=...).")


def _plain_label(label: Any) -> int | str | None:
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return label if type(label) is int and abs(label) < 2**63 else as_text(label)
