"""Judgements that several signatures share."""

import math
from typing import Any

import numpy as np

from torchrl_obs.doctor.findings import Severity, Symptom
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.spells import MIN_POINTS, Spell
from torchrl_obs.doctor.statistics import Curve, confidence, quantile

_BROKEN_POINTS = 5
# A loss scaler starts at 2**16 or more, and halves once for each step that overflows.
_SCALER_POINTS = 24
_BLIND_POINTS = 100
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
    """A signal that has been NaN or infinite on every step of late."""
    if signal not in seen.series:
        return None
    steps, values = seen.series[signal]
    if len(values) < 2 or np.isfinite(values[-2:]).any():
        return None
    finite = np.flatnonzero(np.isfinite(values))
    points = len(values) - (int(finite[-1]) + 1 if len(finite) else 0)
    # Skipped steps and placeholders come in streaks too, but the run came back from those.
    if points <= 2 * (int(np.diff(finite).max(initial=1)) - 1):
        return None
    onset, least = (
        int(steps[-points]),
        _lost_after(seen, signal, was_sound=len(finite) >= MIN_POINTS),
    )
    told = f"{signal} has been NaN or infinite on the last {points:,} points."
    # While gradients are sound or the reward rises, the fault is in the metric, not the weights.
    norm = seen.get("grad_norm")
    has_gradients = norm and norm.steps[-1] >= steps[-2] and norm.since(onset).any()
    learns = points >= _SCALER_POINTS and seen.reward and seen.reward.gain(onset + 1)
    if goes_on := bool(has_gradients or learns):
        told += " Training goes on all the same."
    severity: Severity = "critical" if points >= least and not goes_on else "warning"
    evidence = {"signal": signal, "points": points}
    return Symptom(severity, onset, confidence(points, _BROKEN_POINTS), told, evidence)


def _lost_after(seen: Observations, signal: str, *, was_sound: bool) -> float:
    """A signal that was never finite may be a placeholder. Only the reward can tell, in time."""
    if was_sound:
        return _BROKEN_POINTS
    if signal not in ("grad_norm", "loss"):
        return math.inf
    return _BLIND_POINTS if seen.reward and not seen.reward.is_constant else _SCALER_POINTS


def final_burst(curve: Curve, subject: str, factor: float, floor: float) -> Symptom | None:
    """A leap on the last points, too few for a spell. Runs are often stopped right after one."""
    usual = quantile(curve.values[: max(len(curve) // 2, len(curve) - 2 * MIN_POINTS)], 0.75)
    calm = np.flatnonzero(curve.values <= max(factor * usual, floor))
    if usual <= 0 or not len(calm) or (points := len(curve) - 1 - int(calm[-1])) < _SPIKES:
        return None
    level = quantile(curve.values[-points:], 0.5)
    told = f"{subject} leapt from about {usual:.3g} to {level:.3g} on the last {points:,} points."
    evidence = {"signal": curve.name, "baseline": usual, "level": level, "points": points}
    return Symptom(
        "warning", int(curve.steps[-points]), confidence(points, _SPIKES), told, evidence
    )


def spikes(curve: Curve, subject: str, factor: float, floor: float = 0.0) -> Symptom | None:
    """Spikes that keep coming. Healthy runs have one now and then."""
    usual = quantile(curve.values, 0.75)
    steps = curve.steps[curve.values > max(factor * usual, floor)]
    if usual <= 0 or len(steps) < max(_SPIKES, 0.02 * len(curve)):
        return None
    peak = float(curve.values.max())
    told = f"{subject} spiked {len(steps):,} times from about {usual:.3g}, up to {peak:.3g}."
    evidence = {"signal": curve.name, "baseline": usual, "level": peak, "points": len(steps)}
    return Symptom("warning", int(steps[0]), confidence(len(steps), _SPIKES), told, evidence)


def is_starved(seen: Observations, spell: Spell) -> bool:
    """Whether hardly any group has taught anything of late, with the task far from solved."""
    if seen.reward is None or seen.reward.height >= _FAR_FROM_SOLVED:
        return False
    if seen.progress.may_be_perfect:
        return False
    if seen.equal_groups is None:
        return seen.reward.is_constant and len(seen.reward.curve) >= _STARVED_POINTS
    equal = seen.equal_groups.since(spell.first_step)
    latest = equal[-max(_STARVED_POINTS, len(equal) // 2) :]
    return len(latest) >= _STARVED_POINTS and float(latest.mean()) >= _STARVED_SHARE
