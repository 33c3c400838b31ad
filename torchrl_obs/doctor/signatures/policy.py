"""The policy's distribution runs away, narrows or dissolves."""

import numpy as np

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import MissingDataError, Observations
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.spells import Spell, above, fall, find_spell, rise, traced_back
from torchrl_obs.doctor.statistics import Curve, median
from torchrl_obs.doctor.verdicts import by_harm, final_burst, is_starved, not_finite, spikes

_NEEDS_ENTROPY = "the entropy per token, with `log_policy(..., entropy=)` or as `entropy`"
_NEEDS_KL = "the KL to the reference model, with `log_policy(..., ref_log_probs=)`"
# Without a logged length, a KL that is summed over the response is taken to cover this many tokens.
_TOKENS = 30
_SETTLING_POINTS = 30


@signature(
    needs=f"{_NEEDS_KL} or as `kl`",
    actions=[
        "Resume from before the onset with a lower learning rate or a higher KL coefficient.",
        "Check that the policy and the reference score the same tokens with the same template.",
    ],
)
def kl_blowup(
    seen: Observations, *, limit: float = 1.0, growth: float = 10.0, runaway: float = 20.0
) -> Symptom | None:
    """The policy leaves the reference model, and the reward has nothing to show for it."""
    if broken := not_finite(seen, "kl"):
        return broken
    kl = seen.need("kl")
    kl = kl.with_values(np.abs(kl.values))  # The k1 estimate runs away downwards.
    unit = _TOKENS if "kl_per_sequence" in seen.series else 1
    limit, runaway = limit * unit, runaway * unit
    surge = _surge(kl, growth, limit / 10)
    # Every run leaves the reference quickly at first. Later on, that is no longer learning.
    is_late = surge is not None and kl.index(surge.onset_step) >= _SETTLING_POINTS
    if spell := surge if is_late else rise(kl, growth / 2, limit):
        progress, onset, level = seen.progress, spell.onset_step, max(spell.latest, spell.level)
        is_earned = progress.improved(onset, by=0.05) and not progress.harm(onset)
        if not is_earned or level >= (limit if is_late else runaway):
            # A KL that is summed over the response climbs this far at first in a healthy run.
            is_lost = level >= runaway * (1 if is_late and not is_earned else 5) or (
                is_late and level >= 3 * limit and progress.stagnant(onset, by=0.2)
            )
            told = f"The KL to the reference rose from {spell.baseline:.3g} to {level:.3g}."
            is_grave = level >= limit / 2
            return by_harm(seen, spell, told, is_lost=is_lost, is_grave=is_grave, level=level)
    far = above(kl, 3 * limit)
    if far and (far.level >= runaway or seen.progress.stagnant()):
        return by_harm(seen, far, f"The KL to the reference is {far.level:.3g}.")
    subject = "The KL to the reference"
    return final_burst(kl, subject, growth, limit) or spikes(kl, subject, growth**2, limit)


@signature(
    needs=_NEEDS_ENTROPY,
    actions=[
        "Resume from before the onset with a lower learning rate.",
        "Raise the upper clip bound, the entropy bonus or the KL coefficient.",
        "Read the rollouts for one answer that is given to every prompt.",
    ],
)
def entropy_collapse(
    seen: Observations, *, shrinkage: float = 5.0, floor: float = 0.01
) -> Symptom | None:
    """The policy stopped exploring before it had learned the task."""
    entropy = seen.need("entropy")
    if entropy.values.min() < -floor:
        raise MissingDataError("The entropy is negative, as that of continuous actions can be.")
    spell = fall(entropy, shrinkage, opening=True) or find_spell(entropy, entropy.values < floor)
    if spell is None:  # It may have been too low from the start.
        spell = find_spell(entropy, entropy.values < 10 * floor)
        if spell is None or not is_starved(seen, spell):
            return None
    level = spell.latest
    is_dead = level < floor
    if not _is_unearned(seen, spell, is_dead):
        return None
    told = f"The entropy is only {level:.2g}."
    if spell.baseline is not None:
        told = f"The entropy fell from {spell.baseline:.3g} to {level:.2g}."
    is_grave = is_dead or level < (spell.baseline or 0) / 10
    # A few tokens that the reward ignores may keep some entropy, which explores nothing.
    is_lost = is_grave and is_starved(seen, spell)
    if _is_sudden(spell, 2 * shrinkage**2) and spell.points >= 20 and not seen.progress.solved:
        is_lost = is_lost or seen.progress.stagnant(spell.onset_step)
    return by_harm(seen, spell, told, is_lost=is_lost, is_grave=is_grave, level=level)


@signature(
    needs=_NEEDS_ENTROPY,
    actions=[
        "Resume from before the onset with a lower learning rate or entropy bonus.",
        "Add ratio clipping or a KL penalty, and mask truncated or garbled responses.",
    ],
)
def entropy_explosion(
    seen: Observations, *, growth: float = 2.5, floor: float = 0.7, gibberish: float = 5.0
) -> Symptom | None:
    """The policy drifts towards random text."""
    if broken := not_finite(seen, "entropy"):
        return broken
    entropy = seen.need("entropy")
    # Coming back to where it started is a recovery.
    opening = median(entropy.values[:8])
    # Some responses turn to noise while others stay sound, so a minority of steps is enough.
    spell = rise(entropy, growth, max(floor, 1.5 * opening), share=0.4)
    # From a high start it cannot grow by that factor, but it can gain as many nats.
    spell = spell or rise(entropy, 1.5, opening + growth - 1)
    if spell is None:
        spell = above(entropy, gibberish, min_points=30)
        if spell is None or not spell.ongoing or seen.progress.improved():
            return None
        return spell.symptom("warning", f"The entropy is {spell.level:.3g}, as of random text.")
    told = f"The entropy rose from {spell.baseline:.3g} to {spell.level:.3g}."
    progress, onset = seen.progress, spell.onset_step
    if spell.level < gibberish and progress.improved(onset) and not progress.harm(onset):
        return spell.symptom("info", f"{told} {progress.describe(onset)}")
    return by_harm(seen, spell, told, is_lost=spell.level >= gibberish and progress.stagnant())


@signature(
    needs=f"{_NEEDS_KL}, which keeps it for each quarter of the response",
    actions=[
        "Read that part of the responses for a fixed opening, a sign-off or filler.",
        "Check the loss mask and the padding at that end of the response.",
    ],
    worst="warning",
)
def ref_drift_asymmetry(
    seen: Observations, *, ratio: float = 4.0, floor: float = 0.05
) -> Symptom | None:
    """The KL to the reference gathers in one quarter of the response."""
    quarters = [seen.need(f"kl_quarter_{number}") for number in (1, 2, 3, 4)]
    if (length := seen.get("response_length")) and median(length.values) < 16:
        raise MissingDataError("Responses of under 16 tokens are too short to judge by quarters.")
    for number, quarter in enumerate(quarters, 1):
        rest = np.mean([other.at(quarter.steps) for other in quarters if other is not quarter], 0)
        spell = find_spell(quarter, quarter.values >= np.maximum(ratio * rest, floor))
        if spell and spell.ongoing:
            others = median(rest[spell.start :])
            told = (
                f"The KL to the reference is {spell.level:.3g} in quarter {number} of the "
                f"response, and {others:.2g} in the rest."
            )
            return spell.symptom("warning", told, quarter=number, baseline=others)
    return None


def _surge(kl: Curve, growth: float, floor: float) -> Spell | None:
    """Growth by ``growth`` while the run doubles in length. Steady drift gives 2 to 4."""
    levels = kl.medians
    halfway = levels.at((levels.steps + kl.steps[0]) // 2)
    surged = (levels.values >= np.maximum(growth * halfway, floor)) & (halfway > 0)
    if not surged.any():
        return None
    baseline = float(halfway[surged.argmax()])
    spell = above(kl, max(growth * baseline, floor))
    return spell and traced_back(spell, baseline)


def _is_unearned(seen: Observations, spell: Spell, is_dead: bool) -> bool:
    """Healthy runs spend most of their entropy too, but they get a higher reward for it."""
    progress = seen.progress
    is_spent = spell.latest < (spell.baseline or 0) / 30
    if (is_dead or is_spent) and not progress.solved:
        return True
    if progress.improved(spell.onset_step, by=0.05):
        return is_starved(seen, spell)
    if _is_sudden(spell, 10):
        return True
    if progress.rose_before_falling(spell.onset_step):
        return False
    return progress.stagnant() and not progress.solved


def _is_sudden(spell: Spell, shrinkage: float) -> bool:
    """On a plateau the entropy decays slowly. A collapse is quick beside the time before it."""
    entropy, onset = spell.curve, spell.onset_step
    # The way back from an explosion is no collapse.
    low = min(spell.baseline or 0, 2 * float(entropy.values[:8].max())) / shrinkage
    if spell.latest >= low:
        return False
    reached = entropy.steps[spell.start + (entropy.values[spell.start :] < low).argmax()]
    return bool(reached - onset <= (onset - entropy.steps[0]) / 2)
