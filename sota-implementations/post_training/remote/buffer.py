"""The buffer between the collectors and the trainer."""

from typing import Any

from tensordict import TensorDictBase, lazy_stack
from torchrl.data import LazyStackStorage

from torchrl_obs import TrackedReplayBuffer


class RoundBuffer(TrackedReplayBuffer):
    """Holds only what has yet to be trained on, so that ``buffer/*`` describes the backlog.

    Rounds may arrive in any order. Their group ids, which count up through a run, tell them apart.
    """

    def __init__(self, capacity: int, write_count: int, **options: Any) -> None:
        super().__init__(storage=LazyStackStorage(capacity), **options)
        self._set_write_count(write_count)

    def __repr__(self) -> str:
        return "buffer"  # Ray labels the actor's output with it.

    def read_before(self, group_id: int) -> TensorDictBase | None:
        rows = [row for row in self._rows() if row["group_id"] < group_id]
        return lazy_stack(rows) if rows else None

    def drop_before(self, group_id: int) -> None:
        # A TorchRL storage cannot delete a row, so those that stay are written again.
        kept = [row for row in self._rows() if row["group_id"] >= group_id]
        write_count = self.write_count
        self.empty()
        if kept:
            self.extend(lazy_stack(kept))
        self._set_write_count(write_count)

    def _rows(self) -> list[TensorDictBase]:
        return [self.storage[slot] for slot in range(len(self))]

    def _set_write_count(self, count: int) -> None:
        self.writer.load_state_dict({**self.writer.state_dict(), "_write_count": count})
