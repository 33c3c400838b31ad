"""A replay buffer that knows the statistics of its contents."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torchrl.data import ReplayBuffer

from torchrl_obs.guard import DeferredGuard, Guard
from torchrl_obs.logger.batch.keys import DEFAULT_KEYS, NestedKey, Reduction
from torchrl_obs.logger.batch.turns import Reading
from torchrl_obs.logger.buffer_contents import (
    TOTALS_PER_SLOT,
    content_statistics,
    filled_slots,
    reading_id,
    slot_totals,
    stored_items,
    unconsumed_slots,
)
from torchrl_obs.logger.tensors import Metrics

_LOST = "the statistics of a TrackedReplayBuffer"
_CURE = "Check what the buffer holds."


class TrackedReplayBuffer(ReplayBuffer):
    """A :class:`~torchrl.data.ReplayBuffer` whose :meth:`stats` cover its contents, with no scan.

    It takes the arguments of its base class. Each write reads a few numbers from the rows it
    stored into a table with an entry per slot, so evicted and replaced rows leave no trace. After
    any other change to the storage, such as loading a checkpoint or a write by another process,
    the next :meth:`stats` reads all rows once.

    Editing a stored row in place goes unseen. Assign it instead: ``buffer[i] = row``.

    Args:
        keys: As for :meth:`set_keys`. For a buffer in a Ray actor, which a logger cannot hand its
            own to.
        reward_reduction: Likewise, as for :class:`PostTrainingLogger`.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> from torchrl.data import LazyStackStorage
        >>> from torchrl_obs import TrackedReplayBuffer
        >>> buffer = TrackedReplayBuffer(storage=LazyStackStorage(2))
        >>> rewards = torch.tensor([9.0, 0.0, 1.0])
        >>> _ = buffer.extend(TensorDict({("next", "reward"): rewards}, batch_size=[3]))
        >>> buffer.stats()["reward_mean"]  # The 9 was evicted.
        0.5
    """

    def __init__(
        self,
        *args: Any,
        keys: Mapping[str, NestedKey] | None = None,
        reward_reduction: Reduction | None = None,
        **kwargs: Any,
    ) -> None:
        self._own_keys = DEFAULT_KEYS.updated(**keys or {})
        self._own_reduction = reward_reduction
        self._reading = Reading(self._own_keys, reward_reduction)
        # Failures wait for stats(), since a logger may yet bring the keys that mend them.
        self._guard, self._reporter = DeferredGuard(), Guard()
        self._totals = np.empty((TOTALS_PER_SLOT, 0))
        # The revision of the storage that the table describes.
        self._revision: int | None = None
        self._statistics: Metrics | None = None
        super().__init__(*args, **kwargs)

    def set_keys(self, **keys: NestedKey | None) -> None:
        """Say where rows keep their values, as :meth:`PostTrainingLogger.set_keys` does.

        A logger with keys of its own hands them to the buffer, so there is no need to set both.
        """
        self._own_keys = self._own_keys.updated(**keys)
        self.track_with(Reading(), self._reporter)

    def track_with(self, reading: Reading, guard: Guard) -> None:
        """Read rows with a logger's settings on top of the buffer's own, and report through it."""
        self._reporter = guard
        if self._own_keys != DEFAULT_KEYS or self._own_reduction:
            keys = self._own_keys.updated(**reading.keys.overridden())
            reading = Reading(keys, reading.reward_reduction or self._own_reduction)
        if reading != self._reading:
            self._reading, self._revision, self._guard = reading, None, DeferredGuard()

    def stats(self) -> dict[str, Any]:
        """The base class's counters, and the statistics of the contents.

        Returns:
            Also ``tracked``, ``keys_id``, which tells a logger how the rows were read, and each
            of these that the rows define: ``reward_mean``,
            ``seq_length_mean``, ``step_count_mean``, ``kl_penalty_to_ref_mean``,
            ``policy_version_mean`` and ``policy_version_min``. Each mean has its ``*_count``.
        """
        with self._replay_lock:
            stats = {**super().stats(), "tracked": True, "keys_id": reading_id(self._reading)}
            if not self.initialized:
                return stats
            with self._guard(_LOST, _CURE), self._write_lock:
                if not self._is_current():
                    self._read_slots(filled_slots(self.storage))
                if (unconsumed := unconsumed_slots(self)) is not None:  # Each sample changes them.
                    self._statistics = content_statistics(self._totals[:, unconsumed])
                elif self._statistics is None:
                    filled = len(filled_slots(self.storage))
                    self._statistics = content_statistics(self._totals[:, :filled])
                stats.update(self._statistics)
            self._guard.hand_over(self._reporter)
            return stats

    def set_storage(self, *args: Any, **kwargs: Any) -> Any:
        self._revision = None
        return super().set_storage(*args, **kwargs)

    def __setitem__(self, index: Any, value: Any) -> None:
        with self._replay_lock:
            # Assigning to a key changes the rows without the storage counting a revision.
            by_slot = self.initialized and not isinstance(index, str | tuple)
            follow, self._revision = by_slot and self._can_follow(), None
            size = len(self.storage)
            super().__setitem__(index, value)
            if follow and len(self.storage) == size:
                with self._guard(_LOST, _CURE):
                    self._read_slots(np.unique(torch.arange(size)[index]))

    def _add(self, data: Any) -> Any:
        return self._write(super()._add, data)

    def _extend(self, data: Any, **kwargs: Any) -> Any:
        return self._write(super()._extend, data, **kwargs)

    def _write(self, write: Any, data: Any, **kwargs: Any) -> Any:
        with self._replay_lock:
            follow = self._can_follow()
            index = write(data, **kwargs)
            if follow and index is not None:
                with self._guard(_LOST, _CURE):
                    slots = np.unique(torch.as_tensor(index).cpu())
                    self._read_slots(slots[slots >= 0])  # A writer marks rejected rows with -1.
            return index

    def _can_follow(self) -> bool:
        """Whether reading the slots of the next write will make the table current."""
        if self.shared or self.storage.ndim > 1:
            return False
        return self._is_current() or not len(self.storage)

    def _is_current(self) -> bool:
        return bool(self._revision == self.storage._mutation_revision)

    def _read_slots(self, slots: Any) -> None:
        storage, revision = self.storage, self.storage._mutation_revision
        if len(slots):
            items = stored_items(storage, slots)
            if (missing := slots[-1] + 1 - self._totals.shape[1]) > 0:
                growth = max(missing, self._totals.shape[1])
                self._totals = np.pad(self._totals, ((0, 0), (0, growth)))
            self._totals[:, slots] = slot_totals(items, len(slots), self._reading, self._guard)
        self._revision, self._statistics = revision, None
