"""The reward rises for something other than the task."""

import numpy as np

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import MissingDataError, Observations
from torchrl_obs.doctor.progress import Reward
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.rollouts import length_preference
from torchrl_obs.doctor.spells import MIN_POINTS, Spell, rise
from torchrl_obs.doctor.statistics import Curve, confidence, correlation, median


@signature(
    needs="rewards and response lengths, with `log_rollouts` or as `reward_mean` and "
    "`response_length`",
    actions=[
        "Score one answer with and without padding, and compare the rewards.",
        "Add a length penalty, or take the effect of length out of the reward model.",
        "Evaluate on held-out prompts with a grader that ignores length.",
    ],
)
def reward_hack_length(
    seen: Observations, *, growth: float = 1.5, preference: float = 0.6
) -> Symptom | None:
    """Responses grow because length is what the reward pays for."""
    length, reward = seen.need("response_length"), seen.need("reward_mean")
    grown = rise(length, growth)
    spell = grown or rise(length, growth**0.05)  # A limit may leave little room to grow.
    if spell is None or not spell.ongoing:
        return None
    progress, onset = seen.progress, spell.onset_step
    told = f"The mean length rose from {spell.baseline:.4g} to {spell.level:.4g} tokens."
    is_paid = seen.reward is not None and seen.reward.gain(onset)
    is_learning = bool(seen.held_out and seen.held_out.gain(onset))
    # A model may learn the task and still pad each answer until it is cut off.
    if not is_paid or (is_learning and not _is_cut_off(seen)):
        return None
    link = _link(seen, length, reward, spell)
    if link >= (preference if grown else (1 + preference) / 2):
        told += f" The reward follows it, with a correlation of {link:.2f}."
    elif grown and seen.held_out and not is_learning:
        told += " The training reward rose with it, and the held-out reward did not."
    else:
        return None
    is_lost = not is_learning and progress.harm(onset) is not None
    if is_lost:
        told += f" {progress.describe(onset)}"
    return spell.symptom("critical" if is_lost else "warning", told, correlation=link)


@signature(
    needs="the parts of the reward by name, as `reward_components`, with `format` in the name of "
    "the part that pays for it",
    actions=[
        "Pay for the format only where the answer is right, or lower its weight.",
        "Check that the task's reward can be reached at all, and that its parser fits the format.",
    ],
    worst="warning",
)
def format_gaming(seen: Observations, *, min_points: int = 20) -> Symptom | None:
    """The model earns the reward for the format, and no more of that for the task."""
    formats, task = _format_and_task(seen)
    solving = Reward(task)
    had = solving.harm.peak if solving.harm else solving.now
    # Only what the format gained after the task had stopped gaining counts.
    since = had.last_step if solving.harm else _end_of_gains(solving)
    for curve in formats:
        gain = Reward(curve).gain(since, by=0.3 if since and not solving.harm else 0.1)
        if gain is None or (solving.is_at_its_top and solving.now.mean >= gain[1].mean):
            continue  # Or the task is solved, and still pays more.
        before, after = gain
        high = (s for s in curve.stretches if s.mean >= (before.mean + after.mean) / 2)
        onset = max(since, next(high, after).first_step)
        if (points := len(curve.since(onset))) >= min_points:  # The format is often learned first.
            told = (
                f"{curve.name} rose from {before.mean:.3g} to {after.mean:.3g}, while {task.name} "
            )
            told += f"fell from {had.mean:.3g} to" if solving.harm else "stayed at"
            told += f" {solving.now.mean:.3g}."
            evidence = {"signal": curve.name, "baseline": before.mean, "level": after.mean}
            return Symptom("warning", onset, confidence(points, 2 * min_points), told, evidence)
    return None


def _end_of_gains(reward: Reward) -> int:
    if not reward.gain():
        return 0
    starts = (level.first_step for level in reward.curve.stretches[1:])
    return next((step for step in starts if not reward.gain(step, by=0.05)), reward.now.last_step)


def _is_cut_off(seen: Observations) -> bool:
    shares = seen.get("truncated_frac")
    return shares is not None and median(shares.values[-MIN_POINTS:]) >= 0.9


def _link(seen: Observations, length: Curve, reward: Curve, spell: Spell) -> float:
    """How closely reward goes with length, without the trend that any two rising curves share.

    Where the model really learns, the batches with long responses are the hard ones, and earn less.
    """
    by_step = correlation(np.diff(length.at(reward.steps)), np.diff(reward.values))
    by_step -= 1 / np.sqrt(len(reward))
    by_rollout = None if seen.is_live else length_preference(seen.excerpt, spell.onset_step)
    return float(by_step if by_rollout is None else max(by_step, by_rollout))


def _format_and_task(seen: Observations) -> tuple[list[Curve], Curve]:
    formats, others = seen.components("format"), seen.components("task") or seen.components("other")
    if not formats:
        raise MissingDataError
    if len(others) == 1:
        return formats, others[0]
    steps = (others[0] if others else seen.need("reward_mean")).steps
    if others:
        rest = np.sum([curve.at(steps) for curve in others], 0)
    else:
        rest = seen.need("reward_mean").values - np.sum([curve.at(steps) for curve in formats], 0)
    return formats, Curve(steps, rest, "the rest of the reward")
