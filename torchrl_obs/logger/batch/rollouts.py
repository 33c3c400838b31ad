"""One number per rollout for each quantity in a batch."""

from typing import Any

import numpy as np

from torchrl_obs.logger.batch.turns import AVERAGED, Turns
from torchrl_obs.logger.tensors import Floats

# How the turns of a rollout combine. Rewards and their components add up.
_OVER_TURNS = {"policy_version": np.minimum, "step_count": np.maximum}


class Rollouts:
    """The finished rollouts of a batch.

    Attributes:
        values: For each quantity that the batch has, a number per finished rollout.
        first_rows: Each finished rollout's first turn.
        last_rows: Its last turn.
        unfinished: How many rollouts had not ended.
        finished_rows: Which turns belong to a finished rollout.
        lengths: The response length of every turn, if the batch shows them.
    """

    def __init__(self, turns: Turns) -> None:
        self._turns, self.batch, self.keys = turns, turns.batch, turns.keys
        per_turn = turns.read()
        self.lengths = per_turn.pop("seq_length", None)

        starts, ends, finished = self._boundaries(per_turn.pop("done", None))
        self.first_rows, self.last_rows = starts[finished], ends[finished]
        self.unfinished = len(finished) - len(self.last_rows)
        counts = ends - starts + 1
        self.finished_rows = np.repeat(finished, counts)
        self.values: dict[str, Floats] = per_turn
        if len(self.last_rows) < self.batch.size:
            for name, values in per_turn.items():
                with np.errstate(invalid="ignore"):
                    combined = _OVER_TURNS.get(name, np.add).reduceat(values, starts)
                self.values[name] = (combined / counts if name in AVERAGED else combined)[finished]

    def __len__(self) -> int:
        return len(self.last_rows)

    def reward_is_shaped(self) -> bool:
        """Whether a KL penalty was taken off the reward, which gives the two one shape."""
        return self._turns.like_kl_penalty(self.batch.column(self.keys.reward))

    def _boundaries(self, done: Floats | None) -> tuple[Any, Any, Any]:
        """The first and last row of every rollout, and whether it is finished."""
        if done is None or self.batch.turns_per_sequence is None:
            rows = np.arange(self.batch.size)
            return rows, rows, np.ones(self.batch.size, bool)
        is_end = done > 0
        is_end[np.cumsum(self.batch.turns_per_sequence) - 1] = True
        ends = np.flatnonzero(is_end)
        return np.concatenate([[0], ends[:-1] + 1]), ends, done[ends] > 0
