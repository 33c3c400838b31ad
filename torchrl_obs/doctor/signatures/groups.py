"""Rewards stop telling rollouts apart, so that there is nothing to learn from."""

import numpy as np

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.rollouts import finite_rewards
from torchrl_obs.doctor.spells import MIN_POINTS, Spell, fall, find_spell
from torchrl_obs.doctor.statistics import Curve, noise, quantile
from torchrl_obs.doctor.verdicts import by_harm

# A batch may be one group, which is all-equal by chance on many steps in a row.
_POINTS = 20
_NOISIER = 1.15


@signature(
    needs="whole groups with `log_rollouts`, or `zero_variance_group_frac`",
    actions=[
        "If all rollouts fail: use easier prompts, partial credit or a supervised warm start.",
        "If they are all alike: raise the temperature or the group size.",
        "Drop the prompts whose groups are all equal, and sample others.",
    ],
)
def degenerate_groups(seen: Observations, *, limit: float = 0.7) -> Symptom | None:
    """Most groups have all-equal rewards, and so no advantage."""
    equal = seen.equal_groups
    spell = find_spell(equal, equal.values, limit, _enough(equal)) if equal else None
    if spell is None or _was_a_cold_start(seen, spell):
        seen.need("zero_variance_group_frac")  # A spread above 0 may hide many equal groups.
        return None
    told = f"{spell.mean:.0%} of groups have all-equal rewards, and teach nothing."
    return _unless_solved(seen, spell, told, level=spell.mean)


@signature(
    needs="the spread of the rewards, with `log_rollouts` or as `reward_std`",
    actions=[
        "Check that the reward function has not begun to return one value, as on an error.",
        "Read the rollouts: if they are all alike, resume from before the onset.",
    ],
)
def reward_std_death(seen: Observations, *, shrinkage: float = 8.0) -> Symptom | None:
    """All rollouts of a batch get about the same reward."""
    spread = seen.need("reward_std", "group_reward_std")
    return _died(seen, spread, shrinkage, "The spread of the rewards")


@signature(
    needs="the advantages, in the batch of `log_collection_step` or as `advantage_std`",
    actions=[
        "Check that rewards vary within groups, and that groups are formed by prompt.",
        "Check the normalisation of the advantages, and its epsilon.",
    ],
)
def advantage_collapse(seen: Observations, *, shrinkage: float = 10.0) -> Symptom | None:
    """The advantages shrink to nothing, and the gradient with them."""
    size = seen.need("advantage_std", "advantage_max")
    return _died(seen, size, shrinkage, "The size of the advantages")


def _died(seen: Observations, spread: Curve, shrinkage: float, subject: str) -> Symptom | None:
    spell = fall(spread, shrinkage, share=0.85) or find_spell(spread, spread.values == 0, 0.85)
    if spell is None or spell.points < _enough(spread) or _was_a_cold_start(seen, spell):
        return None
    told = f"{subject} is 0 on nearly every step."
    if spell.baseline is not None:
        told = f"{subject} fell from {spell.baseline:.3g} to {spell.level:.2g}."
    return _unless_solved(seen, spell, told)


def _enough(curve: Curve) -> int:
    return min(_POINTS, max(MIN_POINTS, len(curve) // 2))


def _was_a_cold_start(seen: Observations, spell: Spell) -> bool:
    return not spell.ongoing and seen.progress.improved()


def _unless_solved(seen: Observations, spell: Spell, told: str, **evidence: float) -> Symptom:
    # What held long before the reward had climbed is no sign of a solved task.
    came_first = spell.from_the_start and seen.progress.improved(by=0.3)
    if seen.progress.solved and not came_first and not _came_on_a_plateau(seen, spell):
        if shortfall := _prompts_differ(seen, spell) or _rollouts_earned_more(seen):
            return spell.symptom("warning", f"{told} {shortfall}", **evidence)
        told += " If the reward is as high as it can be, the task is solved: try harder prompts."
        return spell.symptom("info", told, **evidence)
    is_nearly_all = (seen.equal_share(spell.first_step) or 0) >= 0.9
    return by_harm(seen, spell, told, is_lost=False, is_grave=is_nearly_all, **evidence)


def _prompts_differ(seen: Observations, spell: Spell) -> str | None:
    """Batches of a solved task all earn the same. Prompts that always fail make them vary more."""
    if seen.reward is None or not spell.ongoing:
        return None
    curve = seen.reward.curve
    before, late = curve.values[: curve.index(spell.first_step)], curve.since(spell.middle_step)
    if min(len(before), len(late)) < _POINTS or seen.reward.gain(spell.middle_step):
        return None
    is_often_best = np.mean(late == late.max()) > 0.1
    if is_often_best or noise(late) <= max(_NOISIER * noise(before), 0.02 * seen.reward.scale):
        return None
    return f"The reward stays at {late.mean():.3g}, and by its noise some prompts earn less."


def _rollouts_earned_more(seen: Observations) -> str | None:
    """The rollouts stand in for ``reward_max``, which TRL does not log."""
    if seen.is_live or seen.reward is None or "reward_max" in seen.series:
        return None
    rewards = finite_rewards(seen.excerpt)
    if not len(rewards) or not rewards.min() <= seen.reward.now.mean <= rewards.max():
        return None  # They are on another scale, as where the curve has weights that they lack.
    if not seen.reward.is_far_below(top := quantile(rewards, 0.99)):
        return None
    return f"The reward stays at {seen.reward.now.mean:.3g}, where rollouts have earned {top:.3g}."


def _came_on_a_plateau(seen: Observations, spell: Spell) -> bool:
    """A task is solved by bad rollouts turning good, which cannot leave the mean where it was."""
    earlier = [level for level in spell.curve.stretches if level.last_step < spell.first_step]
    if not earlier or seen.reward is None:
        return False
    farthest = max(abs(level.mean - spell.mean) for level in earlier)
    sound = [level for level in earlier if abs(level.mean - spell.mean) >= 0.85 * farthest]
    return farthest >= 0.4 * float(spell.curve.values.max()) and seen.reward.stood_still(
        sound[-1].last_step
    )
