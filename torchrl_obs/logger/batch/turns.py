"""Reduce a batch to one number per turn for each quantity, on the device that it is on."""

import dataclasses
from collections.abc import Collection
from functools import cached_property
from numbers import Real

import numpy as np
import torch

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.batch.column import Column
from torchrl_obs.logger.batch.keys import DEFAULT_KEYS, BatchKeys, Key, Reduction
from torchrl_obs.logger.batch.layout import Batch
from torchrl_obs.logger.batch.responses import NO_MASK, Responses, layout_is_on_device
from torchrl_obs.logger.tensors import Floats, HostFloats

VERSION_SITE = "policy_version"
UUID_VERSIONS = (
    "Policy versions are strings, so they cannot be subtracted. Use "
    "PolicyVersion(version_type=int), or track_policy_version=True."
)
AVERAGED = ("advantage", "kl_penalty")
_NEVER_PER_TOKEN = ("policy_version", "step_count")


@dataclasses.dataclass(frozen=True)
class Reading:
    """The settings that decide which numbers a batch gives."""

    keys: BatchKeys = DEFAULT_KEYS
    reward_reduction: Reduction | None = None


class Turns:
    """Starts the work and the copy to the host, which :meth:`read` waits for.

    Args:
        batch: What to read.
        quantities: Names of :class:`BatchKeys` fields to read. ``reward_components`` gives a
            ``reward/<name>`` for each.
        reading: Keys and reward reduction.
        guard: A quantity that fails costs only itself.
        prefix: The metrics' namespace, for warnings.
        labels: Keys whose ids or flags will be read from the batch afterwards.
        in_order: The rows of a flat batch may be turns in order.

    Attributes:
        quantities: Those of the names that :meth:`read` gives which were asked for.
    """

    def __init__(
        self,
        batch: Batch,
        quantities: Collection[str],
        reading: Reading,
        guard: Guard,
        prefix: str,
        labels: Collection[Key] = (),
        *,
        in_order: bool = False,
    ) -> None:
        self.batch, self.keys = batch, reading.keys
        self._reward_reduction = reading.reward_reduction
        self._guard, self._prefix = guard, prefix
        self._reduced: HostFloats | None = None
        self.quantities: set[str] = set()
        if not batch.size:
            return
        self._sources = {name: getattr(self.keys, name) for name in quantities}
        if self._sources.pop("reward_components", None):
            self._sources.update(self._component_keys())
        self.quantities.update(self._sources)
        self._has_turns = in_order or batch.turns_per_sequence is not None
        if self._has_turns and self.keys.done in batch:
            self._sources["step_count"] = self.keys.step_count

        keys = self.keys
        masks = [keys.padded, keys.attention_mask, keys.assistant_mask]
        values = [*self._sources.values(), keys.done, *masks]
        shapes = [keys.prompt_tokens, keys.response_tokens, keys.kl_penalty]
        if any(map(batch.is_jagged_on_device, values + shapes)) or layout_is_on_device(batch, keys):
            # Asking the device for the layout would be one synchronisation, and the result another.
            self._finish_move = batch.move_to_host([*values, *labels], shapes)
        else:
            self._finish_move = batch.move_to_host([*labels])
            self._reduced = self._reduce()

    def read(self) -> dict[str, Floats]:
        """The quantities that the batch has, its ``seq_length``, and what orders its turns."""
        if not self.batch.size:
            return {}
        self._finish_move()
        return (self._reduced or self._reduce()).read()

    def report_parts(self) -> None:
        self._guard.warn(
            f"{self._prefix} parts",
            f"{self._prefix}/* leaves out rollouts that may have begun in another batch. Collect "
            "with yield_completed_trajectories=True. Or add a StepCounter to the env, and give "
            "log_rollouts each [B, T] batch of one collector.",
        )

    def like_kl_penalty(self, column: Column | None) -> bool:
        penalty = self.batch.column(self.keys.kl_penalty)
        return bool(column and penalty and np.array_equal(column.widths, penalty.widths))

    @cached_property
    def _responses(self) -> Responses:
        return Responses(self.batch, self.keys)

    def _reduce(self) -> HostFloats:
        with torch.no_grad():
            return HostFloats(self._tensors())

    def _tensors(self) -> dict[str, torch.Tensor]:
        tensors = {}
        if self._has_turns and (done := self.batch.column(self.keys.done)):
            tensors["done"] = done.scalars() if done.widths.max() <= 1 else done.whole().amax(1)

        for name, key in self._sources.items():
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
            return torch.full((self.batch.size,), torch.nan, device="cpu")
        if name in _NEVER_PER_TOKEN or column.widths.max() <= 1:
            return column.scalars()
        reduction = "mean" if name in AVERAGED else self._reward_reduction
        return self._responses.reduce(column, reduction, self.like_kl_penalty(column))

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
