"""One number per rollout for each quantity in a batch."""

import numpy as np

from torchrl_obs.logger.batch.episodes import Episodes
from torchrl_obs.logger.batch.turns import AVERAGED, Turns
from torchrl_obs.logger.tensors import Floats

# How the turns of a rollout combine. Rewards and their components add up.
_OVER_TURNS = {"policy_version": np.minimum, "step_count": np.maximum}


class Rollouts:
    """The whole rollouts that end in a batch.

    Args:
        turns: The batch's numbers.
        episodes: What earlier batches left unfinished.

    Attributes:
        values: For each quantity that the batch has, a number per rollout.
        first_rows: Each rollout's first turn in this batch.
        last_rows: Its last turn.
        unfinished: How many were left out, or ``None`` if each row is a rollout.
        finished_rows: The row of each turn of a rollout.
        turn_lengths: The response length of each of those turns, if the batch shows them.
        lengths: That of every row.
    """

    def __init__(self, turns: Turns, episodes: Episodes | None = None) -> None:
        self._turns, self.batch, self.keys = turns, turns.batch, turns.keys
        per_row, sequences = turns.read(), self.batch.turns_per_sequence
        self.lengths = per_row.get("seq_length")
        cut = (episodes or Episodes()).cut(per_row, self.batch.size, sequences)
        whole, counts = cut.whole, cut.ends - cut.starts + 1
        if (cut.finished & ~whole).any():
            turns.report_parts()

        self.first_rows, self.last_rows = cut.rows[cut.starts[whole]], cut.rows[cut.ends[whole]]
        are_rows = len(self.last_rows) == len(cut.rows)
        is_flat = are_rows and (sequences is None or not self.batch.size)
        self.unfinished = None if is_flat else len(whole) - len(self.last_rows)
        counted = np.repeat(whole, counts)
        self.finished_rows = cut.rows[counted]
        self.turn_lengths = None if self.lengths is None else cut.turns["seq_length"][counted]
        self.values: dict[str, Floats] = {}
        for name, values in cut.turns.items():
            if name in turns.quantities and are_rows:
                self.values[name] = values
            elif name in turns.quantities:
                with np.errstate(invalid="ignore"):
                    combined = _OVER_TURNS.get(name, np.add).reduceat(values, cut.starts)
                self.values[name] = (combined / counts if name in AVERAGED else combined)[whole]

    def __len__(self) -> int:
        return len(self.last_rows)

    def reward_is_shaped(self) -> bool:
        """Whether a KL penalty was taken off the reward, which gives the two one shape."""
        return self._turns.like_kl_penalty(self.batch.column(self.keys.reward))
