"""Responses are cut off, shrink to nothing, or loop."""

import numpy as np

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import MissingDataError, Observations
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.rollouts import repetition_by_step
from torchrl_obs.doctor.spells import MIN_POINTS, Spell, above, fall, find_spell
from torchrl_obs.doctor.statistics import Curve, median
from torchrl_obs.doctor.verdicts import by_harm, is_starved

_NEEDS_LENGTH = "response lengths, with `log_rollouts` or as `response_length`"
# Shorter responses of one fixed length are a task's format, such as a single letter.
_SHORTEST_LIMIT = 12


@signature(
    needs="`truncation_rate`, or call `log_rollouts` and give the logger `max_new_tokens`",
    actions=[
        "Raise the token limit, or ask for shorter answers.",
        "Check that the end-of-sequence token of the template is the one that stops generation.",
        "Mask or penalise truncated responses.",
    ],
)
def truncation(
    seen: Observations, *, limit: float = 0.35, length_share: float = 0.9
) -> Symptom | None:
    """Many responses reach the token limit."""
    shares = seen.get("truncated_frac")
    spell = above(shares, limit) if shares else _at_the_limit(seen, length_share)
    if spell is None or (spell.from_the_start and not spell.ongoing):  # It learned to stop.
        if shares is None:
            raise MissingDataError  # A mean below the limit may hide many responses at it.
        return None
    told = f"The mean length is {spell.level:.4g} tokens, which is about the limit."
    if shares:
        told = f"{spell.level:.0%} of responses are cut off at the token limit."
    if shares and _answers_in_time(seen, spell):
        return spell.symptom("info", f"{told} {seen.progress.describe(spell.onset_step)}")
    is_pinned = spell.latest >= 0.99 * (1 if shares else float(spell.curve.values.max()))
    is_most = spell.latest >= 0.7 if shares else is_pinned
    is_lost = is_pinned and _is_hopeless(seen, spell)
    return by_harm(seen, spell, told, is_lost=is_lost, is_grave=is_most)


@signature(
    needs=_NEEDS_LENGTH,
    actions=[
        "Check what an empty or one-word response earns, and weaken any length penalty.",
        "Resume from before the onset with a stronger KL penalty.",
    ],
)
def length_collapse(
    seen: Observations, *, shrinkage: float = 2.5, few_tokens: float = 10.0
) -> Symptom | None:
    """Responses shrink to a fraction of their length."""
    length = seen.need("response_length")
    spell = fall(length, shrinkage, opening=True)
    if spell is None:
        return _always_empty(seen, length)
    told = f"The mean length fell from {spell.baseline:.4g} to {spell.level:.3g} tokens."
    progress, onset = seen.progress, spell.onset_step
    is_bare = spell.latest <= max(few_tokens, (spell.baseline or 0) / 10)
    if not is_bare and progress.improved(onset) and not progress.harm(onset):
        return spell.symptom("info", f"{told} {progress.describe(onset)}")
    is_lost = is_bare and progress.stagnant() and is_starved(seen, spell)
    is_grave = is_bare or spell.latest <= (spell.baseline or 0) / (2 * shrinkage)
    return by_harm(seen, spell, told, is_lost=is_lost, is_grave=is_grave)


@signature(
    needs="the text of rollouts, with `log_rollouts` and a `run_dir`, or `repetition_rate`",
    actions=[
        "Resume from before the onset, and penalise or mask responses that loop.",
        "Check that a loop does not earn more, as from a reward for length or for keywords.",
    ],
)
def repetition_spiral(seen: Observations, *, limit: float = 0.3) -> Symptom | None:
    """Responses repeat themselves."""
    repeated = seen.get("repetition_frac") or repetition_by_step(seen.excerpt)
    if len(repeated) < MIN_POINTS:
        repeated = seen.need("repetition_frac")
    spell = above(repeated, limit, min_points=MIN_POINTS // 2 + 1)
    if spell is None or (spell.from_the_start and not spell.ongoing):
        return None
    return by_harm(seen, spell, f"{spell.level:.0%} of a response repeats what it already said.")


def _always_empty(seen: Observations, length: Curve) -> Symptom | None:
    """Responses that are little more than the end-of-sequence token, with no longer ones before."""
    spell = find_spell(length, length.values < 2)
    if spell is None or not spell.ongoing or not seen.progress.stagnant():
        return None
    if (cut_off := seen.get("truncated_frac")) and median(cut_off.values) > 0.5:
        return None
    return by_harm(seen, spell, f"The mean length is only {spell.level:.2g} tokens.")


def _at_the_limit(seen: Observations, share: float) -> Spell | None:
    """Without a truncation rate, the limit shows as a greatest length that keeps recurring."""
    length = seen.need("response_length", "truncated_frac")
    longest = (seen.get("response_length_max") or length).values
    cap = float(longest.max())
    is_limit = np.count_nonzero(longest >= cap * 0.999) >= 3 and abs(cap - round(cap)) < 0.01
    return above(length, share * cap) if is_limit and cap >= _SHORTEST_LIMIT else None


def _answers_in_time(seen: Observations, spell: Spell) -> bool:
    """Whether the limit left room from the start, and the task was learned within it."""
    could_finish = spell.curve.values[:MIN_POINTS].mean() < 0.98
    is_learned = seen.reward is not None and seen.reward.height >= 0.7
    return spell.from_the_start and could_finish and is_learned and seen.progress.improved(by=0.5)


def _is_hopeless(seen: Observations, spell: Spell) -> bool:
    """Rare successes start many runs off, so a run that has had any gets much longer."""
    least = 50 if seen.equal_share(spell.first_step) == 1 else 100
    return spell.points >= least and seen.progress.stagnant() and is_starved(seen, spell)
