"""The groups of rollouts at one step, among which an advantage is computed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchrl_obs.run.rollouts import columns
from torchrl_obs.run.rollouts.blocks import Block


class Group(NamedTuple):
    """The numbers are of those of its rollouts that have a reward, and NaN if none does.

    Attributes:
        label: Its ``group_id``, or else its prompt's.
        first: The number of its first rollout, among those of the step.
    """

    label: str
    first: int
    size: int
    rewarded: int
    mean: float
    spread: float
    lowest: float
    highest: float

    @property
    def all_equal(self) -> bool:
        """Such a group teaches nothing: all its advantages are zero."""
        return self.size == self.rewarded > 1 and self.lowest == self.highest


def groups_of(blocks: Sequence[Block]) -> list[Group]:
    """The groups in the blocks of one step, in the order of writing."""
    if not blocks:
        return []
    labels = np.concatenate([columns.labels(block, "group") for block in blocks])
    numbers = np.concatenate([columns.numbers(block) for block in blocks])
    places: dict[str | None, int] = {}
    member_of = np.array([places.setdefault(label, len(places)) for label in labels], int)
    firsts, sizes = np.unique(member_of, return_index=True, return_counts=True)[1:]
    rewards = numbers["reward_total"][numbers["has_reward"]]
    member_of = member_of[numbers["has_reward"]]
    rewarded = np.bincount(member_of, minlength=len(places))
    lowest, highest = (np.where(rewarded, start, np.nan) for start in (np.inf, -np.inf))
    with np.errstate(invalid="ignore"):
        np.minimum.at(lowest, member_of, rewards)
        np.maximum.at(highest, member_of, rewards)
    means, spreads = mean_and_spread(rewards, member_of, len(places))
    spreads[lowest == highest] = 0  # The mean of equal numbers may be rounded.
    fields = (firsts + 1, sizes, rewarded, means, spreads, lowest, highest)
    rows = zip(places, *(field.tolist() for field in fields), strict=True)
    return [Group(*row) for row in rows if row[0] is not None]


def mean_and_spread(
    values: np.ndarray, member_of: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of each of ``count`` groups. The spread is the sample's standard deviation, as the logger's.

    >>> mean_and_spread(np.array([0.0, 1.0, 2.0, 5.0]), np.array([0, 0, 0, 1]), 2)
    (array([1., 5.]), array([1., 0.]))
    """
    sizes = np.bincount(member_of, minlength=count)
    with np.errstate(all="ignore"):
        means = np.bincount(member_of, values, count) / sizes
        squares = np.bincount(member_of, (values - means[member_of]) ** 2, count)
        return means, np.sqrt(squares / np.where(sizes == 1, 1, np.maximum(sizes - 1, 0)))
