"""Rewards stop telling rollouts apart, so that there is nothing to learn from."""

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import MissingDataError, Observations
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.spells import MIN_POINTS, Spell, fall, find_spell
from torchrl_obs.doctor.statistics import Curve
from torchrl_obs.doctor.verdicts import by_harm

# A batch may be one group, which is all-equal by chance on many steps in a row.
_POINTS = 20


@signature(
    needs="whole groups with `log_rollouts`, or `zero_variance_group_frac` or `reward_std`",
    actions=[
        "If all rollouts fail: use easier prompts, partial credit or a supervised warm start.",
        "If they are all alike: raise the temperature or the group size.",
        "Drop the prompts whose groups are all equal, and sample others.",
    ],
)
def degenerate_groups(seen: Observations, *, limit: float = 0.7) -> Symptom | None:
    """Most groups have all-equal rewards, and so no advantage."""
    equal = seen.equal_groups
    if equal is None:
        seen.need("zero_variance_group_frac", "group_reward_std", "reward_std")
        raise MissingDataError
    spell = find_spell(equal, equal.values, limit, _enough(equal))
    if spell is None or _was_a_cold_start(seen, spell):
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
    progress = seen.progress
    # Groups turn equal as the reward climbs to its top. On a plateau they have another cause.
    approach = (spell.onset_step + int(spell.curve.steps[0])) // 2
    is_sudden = spell.start > _POINTS and _jumped(spell)
    if progress.solved and not (is_sudden and progress.stagnant(approach)):
        return spell.symptom("info", f"{told} The task is solved: try harder prompts.", **evidence)
    is_nearly_all = (seen.equal_share(spell.first_step) or 0) >= 0.9
    return by_harm(seen, spell, told, is_lost=False, is_grave=is_nearly_all, **evidence)


def _jumped(spell: Spell) -> bool:
    """Whether most of the change came at once."""
    curve, start = spell.curve, spell.start
    just_before, opening = curve.level(start - _POINTS, start).mean, curve.level(0, _POINTS).mean
    return abs(spell.mean - just_before) > 0.6 * abs(spell.mean - opening)
