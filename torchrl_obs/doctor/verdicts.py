"""Judgements that several signatures share."""

from typing import Any

import numpy as np

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.spells import Spell, find_spell
from torchrl_obs.doctor.statistics import Curve, confidence, quantile

_BROKEN_POINTS = 5
# A loss scaler starts at 2**16 or more, and halves once for each step that overflows.
_SCALER_POINTS = 24
_SPIKES = 3
_FAR_FROM_SOLVED = 0.6
_STARVED_POINTS, _STARVED_SHARE = 16, 0.9


def by_harm(
    seen: Observations,
    spell: Spell,
    explanation: str,
    *,
    is_lost: bool = False,
    is_grave: bool = True,
    **evidence: Any,
) -> Symptom:
    """Critical if the reward fell with it, and otherwise a warning.

    Args:
        is_lost: Critical whatever the reward did.
        is_grave: False where a switch to harder prompts would explain it and the fall alike.
    """
    # What a run had from its start, and learned with, does not explain a later fall.
    if is_grave and not spell.from_the_start:
        is_lost = is_lost or seen.progress.harm(spell.onset_step, spell.first_step) is not None
    explanation += f" {seen.progress.describe(spell.onset_step)}"
    return spell.symptom("critical" if is_lost else "warning", explanation, **evidence)


def not_finite(seen: Observations, signal: str) -> Symptom | None:
    """A signal that is NaN or infinite on nearly every step up to now."""
    if signal not in seen.series:
        return None
    steps, values = seen.series[signal]
    bad = ~np.isfinite(values)
    spell = find_spell(Curve(steps, bad.astype(np.float64), signal), bad, 0.9, _BROKEN_POINTS)
    if spell is None or not spell.ongoing or (spell.start == 0 and spell.points < _SCALER_POINTS):
        return None
    told = f"{signal} has been NaN or infinite on the last {spell.points:,} points."
    # A model that goes on learning has a fault in its logging, not in its weights.
    is_logging = seen.reward is not None and seen.progress.improved(spell.first_step + 1)
    if is_logging and spell.points >= _SCALER_POINTS:
        return spell.symptom("warning", f"{told} The reward still rises.", level=None)
    return spell.symptom("critical", told, level=None)


def spikes(curve: Curve, subject: str, factor: float, floor: float = 0.0) -> Symptom | None:
    """Spikes that keep coming. Healthy runs have one now and then."""
    usual = quantile(curve.values, 0.75)
    steps = curve.steps[curve.values > max(factor * usual, floor)]
    if usual <= 0 or len(steps) < max(_SPIKES, 0.01 * len(curve)):
        return None
    peak = float(curve.values.max())
    told = f"{subject} spiked {len(steps):,} times from about {usual:.3g}, up to {peak:.3g}."
    evidence = {"signal": curve.name, "baseline": usual, "level": peak, "points": len(steps)}
    return Symptom("warning", int(steps[0]), confidence(len(steps), _SPIKES), told, evidence)


def is_starved(seen: Observations, spell: Spell) -> bool:
    """Whether hardly any group has taught anything of late, with the task far from solved."""
    if seen.reward is None or seen.reward.height >= _FAR_FROM_SOLVED:
        return False
    if seen.equal_groups is None:
        return seen.reward.is_constant and len(seen.reward.curve) >= _STARVED_POINTS
    equal = seen.equal_groups.since(spell.first_step)
    latest = equal[-max(_STARVED_POINTS, len(equal) // 2) :]
    return len(latest) >= _STARVED_POINTS and float(latest.mean()) >= _STARVED_SHARE
