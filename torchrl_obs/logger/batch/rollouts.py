"""One number per rollout for each quantity in a batch."""

import dataclasses
from collections.abc import Collection
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.batch.column import Column
from torchrl_obs.logger.batch.keys import DEFAULT_KEYS, BatchKeys, Key, Reduction
from torchrl_obs.logger.batch.layout import Batch
from torchrl_obs.logger.batch.responses import NO_MASK, Responses
from torchrl_obs.logger.tensors import Floats, to_host

VERSION_SITE = "policy_version"
UUID_VERSIONS = (
    "Policy versions are strings, so they cannot be subtracted. Use "
    "PolicyVersion(version_type=int), or track_policy_version=True."
)

# How the turns of a rollout combine. Rewards and their components add up.
_OVER_TURNS = {"policy_version": np.minimum, "step_count": np.maximum}
_AVERAGED = ("advantage", "kl_penalty")


@dataclasses.dataclass(frozen=True)
class Reading:
    """The settings that decide which numbers a batch gives."""

    keys: BatchKeys = DEFAULT_KEYS
    reward_reduction: Reduction | None = None


class Rollouts:
    """The finished rollouts of a batch.

    Args:
        data: The batch, in any layout that :class:`Batch` reads.
        quantities: Names of :class:`BatchKeys` fields to read. ``reward_components`` gives a
            ``reward/<name>`` for each.
        reading: Keys and reward reduction.
        guard: A quantity that fails costs only itself.
        prefix: The metrics' namespace, for warnings.

    Attributes:
        values: For each quantity that the batch has, a number per finished rollout.
        first_rows: Each finished rollout's first turn.
        last_rows: Its last turn.
        unfinished: How many rollouts had not ended.
        finished_rows: Which turns belong to a finished rollout.
        lengths: The response length of every turn, if the batch shows them.
    """

    def __init__(
        self, data: Any, quantities: Collection[str], reading: Reading, guard: Guard, prefix: str
    ) -> None:
        self.batch = Batch(data)
        self.keys = reading.keys
        self._reward_reduction = reading.reward_reduction
        self._guard, self._prefix = guard, prefix
        with torch.no_grad():
            per_turn = to_host(self._read(quantities)) if self.batch.size else {}
        self.lengths = per_turn.pop("seq_length", None)

        starts, ends, finished = self._boundaries(per_turn.pop("done", None))
        self.first_rows, self.last_rows = starts[finished], ends[finished]
        self.unfinished = len(finished) - len(self.last_rows)
        turns = ends - starts + 1
        self.finished_rows = np.repeat(finished, turns)
        self.values: dict[str, Floats] = per_turn
        if len(self.last_rows) < self.batch.size:
            for name, values in per_turn.items():
                with np.errstate(invalid="ignore"):
                    combined = _OVER_TURNS.get(name, np.add).reduceat(values, starts)
                self.values[name] = (combined / turns if name in _AVERAGED else combined)[finished]

    def __len__(self) -> int:
        return len(self.last_rows)

    def reward_is_shaped(self) -> bool:
        """Whether a KL penalty was taken off the reward, which gives the two one shape."""
        return self._like_kl_penalty(self.batch.column(self.keys.reward))

    def _like_kl_penalty(self, column: Column | None) -> bool:
        penalty = self.batch.column(self.keys.kl_penalty)
        return bool(column and penalty and np.array_equal(column.widths, penalty.widths))

    def prompts(self) -> list[Any] | None:
        """For each turn, something that is equal where the prompts are."""
        keys = self.keys.prompt, self.keys.prompt_text, self.keys.prompt_tokens
        return next(filter(None, map(self.batch.labels, keys)), None)

    @cached_property
    def _responses(self) -> Responses:
        return Responses(self.batch, self.keys)

    def _boundaries(self, done: Floats | None) -> tuple[Any, Any, Any]:
        """The first and last row of every rollout, and whether it is finished."""
        if done is None or self.batch.turns_per_sequence is None:
            rows = np.arange(self.batch.size)
            return rows, rows, np.ones(self.batch.size, bool)
        is_end = done > 0
        is_end[np.cumsum(self.batch.turns_per_sequence) - 1] = True
        ends = np.flatnonzero(is_end)
        return np.concatenate([[0], ends[:-1] + 1]), ends, done[ends] > 0

    def _read(self, quantities: Collection[str]) -> dict[str, torch.Tensor]:
        tensors = {}
        if self.batch.turns_per_sequence is not None and (
            done := self.batch.column(self.keys.done)
        ):
            tensors["done"] = done.scalars() if done.widths.max() <= 1 else done.whole().amax(1)

        keys = {name: getattr(self.keys, name) for name in quantities}
        if keys.pop("reward_components", None):
            keys.update(self._component_keys())
        for name, key in keys.items():
            if key in self.batch:
                cure = f"Check what the batch holds under {key}, or name another with set_keys."
                with self._guard(f"{self._prefix}/{name}_*", cure, site=name):
                    tensors[name] = self._per_turn(name, key)

        lost = f"{self._prefix}/seq_length_*"
        with self._guard(lost, "Check the batch's tokens and masks.", site="seq_length"):
            if (lengths := self._responses.lengths()) is not None:
                tensors["seq_length"] = lengths
            if self._responses.hidden.any():
                self._guard.warn("seq_length", f"{lost} leaves out some responses. {NO_MASK}")
        return tensors

    def _per_turn(self, name: str, key: Key) -> torch.Tensor:
        if name == VERSION_SITE and isinstance(self.batch.example(key), str):
            raise MetricError(UUID_VERSIONS)
        column = self.batch.column(key)
        if column is None:
            return torch.full((self.batch.size,), torch.nan)
        if name in _OVER_TURNS or column.widths.max() <= 1:
            return column.scalars()
        reduction = "mean" if name in _AVERAGED else self._reward_reduction
        return self._responses.reduce(column, reduction, self._like_kl_penalty(column))

    def _component_keys(self) -> dict[str, Key]:
        """Entries under ``reward_components``, and the ``reward_*`` that TorchRL's parsers add."""
        nested, (*parent, reward) = self.keys.reward_components, self.keys.reward
        keys = {name: (*nested, name) for name in self.batch.names(nested)}
        for name in self.batch.names(tuple(parent)):
            key = (*parent, name)
            is_sibling = name.startswith(f"{reward}_") and key != self.keys.task_reward
            if is_sibling and isinstance(self.batch.example(key), torch.Tensor | np.ndarray | Real):
                keys[name.removeprefix(f"{reward}_")] = key
        return {f"reward/{name}": key for name, key in keys.items()}
