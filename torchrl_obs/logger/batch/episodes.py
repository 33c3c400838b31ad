"""Find where rollouts begin and end among a batch's turns, also where they span batches."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_obs.logger.tensors import Floats

# An env that never ends must not make memory grow.
MAX_CARRIED_TURNS = 1000

Numbers = dict[str, Floats]
Indices = NDArray[np.int64]


class Cut(NamedTuple):
    """Turns in order, and the rollouts that they make.

    Attributes:
        turns: The numbers of each turn, with those that earlier batches held.
        rows: Each turn's row in the batch. An earlier turn has that of the one that follows it.
        starts: Each rollout's first turn.
        ends: Its last turn.
        finished: Whether it has ended.
        whole: Whether all its turns are known to be here, too.
    """

    turns: Numbers
    rows: Indices
    starts: Indices
    ends: Indices
    finished: NDArray[np.bool_]
    whole: NDArray[np.bool_]


class Episodes:
    """Follows one series of batches.

    Only ``step_count`` proves that a row goes on where the last batch left it: the collector may
    have reset, or be another one. Without that proof a rollout is not whole.

    Args:
        fresh: The batches come from a collector, so their turns are in order and never repeat.
    """

    def __init__(self, *, fresh: bool = False) -> None:
        self.fresh = self._may_carry = fresh
        # By the number of sequences, which keeps evaluation batches of another size apart.
        self._open: dict[int, dict[int, Numbers]] = {}
        self._saw_end = self._saw_middle = self._saw_flat_cut = False

    def cut(self, turns: Numbers, size: int, turns_per_sequence: Indices | None) -> Cut:
        if "done" in turns and turns_per_sequence is not None:
            return self._cut_sequences(turns, turns_per_sequence)
        if "done" in turns and self._are_turns(turns["done"]):
            return self._cut_flat(turns)
        rows, whole = np.arange(size), np.ones(size, bool)
        return Cut(turns, rows, rows, rows, whole, whole)

    def _are_turns(self, done: Floats) -> bool:
        """An env that never sets ``done`` gives rollouts of one turn, as one that always does."""
        self._saw_end |= bool((done > 0).any())
        self._saw_middle |= bool((done == 0).any())
        return self._saw_end and self._saw_middle

    def _cut_flat(self, turns: Numbers) -> Cut:
        """A flattened ``[B, T]`` batch hides where one env's turns end and the next one's begin."""
        done, counts = turns["done"] != 0, _step_counts(turns)
        is_end = done.copy()
        is_end[-1] = True
        if counts is not None:
            is_end[:-1] |= np.diff(counts) != 1
        starts, ends = _bounds(is_end)
        self._saw_flat_cut |= not done[-1]
        begun: Any = not self._saw_flat_cut if counts is None else counts[starts] <= 1
        return Cut(turns, np.arange(len(done)), starts, ends, done[ends], done[ends] & begun)

    def _cut_sequences(self, turns: Numbers, sizes: Indices) -> Cut:
        rows, left_open = np.arange(len(turns["done"])), self._open.pop(len(sizes), {})
        if carried := self._continued(left_open, turns, np.cumsum(sizes) - sizes):
            added = np.zeros_like(sizes)
            added[list(carried)] = [len(earlier["done"]) for earlier in carried.values()]
            places = np.repeat(np.cumsum(sizes) - sizes, added)
            rows, sizes = np.insert(rows, places, places), sizes + added
            turns = {
                name: np.insert(values, places, _earlier(carried, name))
                for name, values in turns.items()
            }
        done, counts, stops = turns["done"] > 0, _step_counts(turns), np.cumsum(sizes)
        is_end = done.copy()
        is_end[stops - 1] = True
        starts, ends = _bounds(is_end)

        firsts, lasts = np.searchsorted(starts, stops - sizes), np.searchsorted(ends, stops - 1)
        begun = np.ones(len(starts), bool)
        if counts is None:
            begun[firsts[list(left_open)]] = False
        else:
            begun[firsts] = counts[starts[firsts]] <= 1
        for sequence in np.flatnonzero(~done[stops - 1]).tolist():
            stop = stops[sequence]
            kept = slice(max(starts[lasts[sequence]], stop - MAX_CARRIED_TURNS), stop)
            earlier = {name: values[kept].copy() for name, values in turns.items()}
            self._open.setdefault(len(sizes), {})[sequence] = earlier
        return Cut(turns, rows, starts, ends, done[ends], done[ends] & begun)

    def _continued(
        self, left_open: dict[int, Numbers], turns: Numbers, heads: Indices
    ) -> dict[int, Numbers]:
        """Once a batch has not gone on from the last, counts that do may be another collector's."""
        counts = _step_counts(turns)
        self._may_carry &= all(
            counts is not None
            and "step_count" in earlier
            and counts[heads[sequence]] == earlier["step_count"][-1] + 1
            for sequence, earlier in left_open.items()
        )
        return left_open if self._may_carry else {}


def _step_counts(turns: Numbers) -> Floats | None:
    counts = turns.get("step_count")
    return counts if counts is not None and np.isfinite(counts).all() else None


def _earlier(carried: dict[int, Numbers], name: str) -> Floats:
    return np.concatenate([t.get(name, np.full(len(t["done"]), np.nan)) for t in carried.values()])


def _bounds(is_end: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    ends = np.flatnonzero(is_end)
    return np.concatenate([[0], ends[:-1] + 1]), ends
