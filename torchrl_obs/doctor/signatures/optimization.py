"""The updates themselves go wrong."""

import dataclasses

import numpy as np

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.spells import above, fall, find_spell, rise
from torchrl_obs.doctor.statistics import Curve, confidence, quantile
from torchrl_obs.doctor.verdicts import by_harm, final_burst, not_finite, spikes

# Spread over millions of weights, this is below the epsilon of Adam.
_NO_GRADIENT = 1e-4
# Ten times the usual clipping norm. Less is a step that had something to teach, among idle ones.
_LARGE_GRADIENT = 10.0


@signature(
    needs="the gradient norm, with `log_training_step(..., grad_norm=)` or as `grad_norm`",
    actions=[
        "If it grew or is not finite: resume from before the onset with a lower learning rate, "
        "clip gradients, and prefer bf16 to fp16.",
        "If it vanished: check the entropy, the advantages and the loss mask.",
    ],
)
def grad_pathology(
    seen: Observations,
    *,
    growth: float = 10.0,
    shrinkage: float = 100.0,
    spike: float = 30.0,
    skipped_share: float = 0.05,
) -> Symptom | None:
    """Gradients are not finite, explode or vanish."""
    if broken := not_finite(seen, "grad_norm") or not_finite(seen, "loss"):
        # Norms often grow for a while before they overflow, and the checkpoint must predate that.
        if (grown := seen.get("grad_norm")) and (spell := rise(grown, growth)) and spell.ongoing:
            return dataclasses.replace(broken, onset_step=min(broken.onset_step, spell.onset_step))
        return broken
    norm = seen.need("grad_norm")
    return (
        _vanished(seen, norm, shrinkage)
        or _exploded(seen, norm, growth)
        or final_burst(norm, "The gradient norm", spike, _LARGE_GRADIENT)
        or spikes(norm, "The gradient norm", spike, _LARGE_GRADIENT)
        or _skipped(seen, skipped_share)
    )


@signature(
    needs="the share of clipped tokens, with `log_policy` or as `clip_fraction`",
    actions=[
        "Lower the learning rate, or take fewer passes over each batch.",
        "Check that the old log-probabilities come from the weights and temperature that sampled.",
    ],
)
def clip_saturation(seen: Observations, *, limit: float = 0.3) -> Symptom | None:
    """So many tokens are clipped that much of each batch gives no gradient."""
    spell = above(seen.need("clip_fraction"), limit)
    if spell is None or (spell.from_the_start and not spell.ongoing):
        return None
    return by_harm(seen, spell, f"{spell.level:.0%} of tokens are clipped, and give no gradient.")


@signature(
    needs="the critic's loss as `value_loss`, or its `explained_variance`",
    actions=[
        "Lower the critic's learning rate, or warm it up before the policy trains.",
        "Normalise or clip the rewards, and clip the value loss.",
    ],
)
def value_divergence(
    seen: Observations, *, growth: float = 3.0, explained_variance: float = -0.5
) -> Symptom | None:
    """The critic's error grows, or it predicts worse than a constant would."""
    if broken := not_finite(seen, "value_loss"):
        return broken
    seen.need("value_loss", "explained_variance")
    if (loss := seen.get("value_loss")) and (spell := rise(loss, growth)):
        # Returns that grow, or begin to vary, raise the loss of a sound critic too.
        is_wild = spell.level >= growth**3 * float(loss.medians.values[0])
        if spell.ongoing and (is_wild or not seen.progress.improved(spell.onset_step, 0.2)):
            told = f"The value loss rose from {spell.baseline:.3g} to {spell.level:.3g}."
            is_grave = spell.latest >= growth**3 * (spell.baseline or 0)
            return by_harm(seen, spell, told, is_grave=is_grave)
    if explained := seen.get("explained_variance"):
        # A new critic starts far below zero, and once returns are all equal the ratio is noise.
        spell = find_spell(explained, explained.values <= explained_variance, min_points=30)
        if spell and spell.ongoing and not seen.progress.improved(spell.onset_step):
            told = f"The critic's explained variance is {spell.level:.2g}, worse than a constant's."
            return spell.symptom("warning", told)
    return None


def _vanished(seen: Observations, norm: Curve, shrinkage: float) -> Symptom | None:
    spell = fall(norm, shrinkage, share=0.9) or find_spell(
        norm, norm.values < _NO_GRADIENT, 0.8, 20
    )
    if spell is None or not spell.ongoing or seen.progress.solved:
        return None
    if spell.baseline is None:
        if seen.progress.improved():
            return None  # Some trainers log 0 for a norm that they do not measure.
        share = float((norm.since(spell.first_step) < _NO_GRADIENT).mean())
        return spell.symptom("warning", f"The gradient is about 0 on {share:.0%} of steps.")
    told = f"The gradient norm fell from {spell.baseline:.3g} to {spell.level:.3g}."
    equal = seen.equal_share(spell.first_step)
    # All-equal groups explain a missing gradient, and the next prompts may bring it back.
    is_stuck = (
        equal is not None and equal < 0.5 and 0 < spell.level * shrinkage * 10 < spell.baseline
    )
    if is_stuck and seen.progress.stagnant(spell.middle_step):
        return spell.symptom("critical", f"{told} Rewards still differ, but nothing is learned.")
    return by_harm(seen, spell, told)


def _exploded(seen: Observations, norm: Curve, growth: float) -> Symptom | None:
    spell = rise(norm, growth)
    if spell is None:
        return None
    # Steps without a learning signal have tiny norms, so the large ones are the baseline.
    usual = quantile(norm.values[: max(1, norm.index(spell.onset_step))], 0.75)
    is_wild = spell.level >= growth**3 * usual and spell.level >= growth**3
    is_large = spell.latest >= max(growth**2 * usual, _LARGE_GRADIENT)
    if spell.level < growth * usual or (
        seen.progress.improved(spell.onset_step, 0.2) and not is_large
    ):
        return None
    told = f"The gradient norm rose from {usual:.3g} to {spell.level:.3g}."
    return by_harm(seen, spell, told, is_lost=is_wild and seen.progress.stagnant(spell.onset_step))


def _skipped(seen: Observations, share: float) -> Symptom | None:
    steps, values = seen.series["grad_norm"]
    # A loss scaler overflows until it has found its scale, and now and then afterwards.
    settled = int(np.isfinite(values).argmax())
    bad = steps[settled:][~np.isfinite(values[settled:])]
    if len(bad) < max(4, share * len(steps)):
        return None
    told = f"The gradient norm was not finite on {len(bad):,} of {len(steps):,} steps."
    evidence = {"signal": "grad_norm", "points": len(bad)}
    return Symptom("warning", int(bad[0]), confidence(len(bad), 4), told, evidence)
