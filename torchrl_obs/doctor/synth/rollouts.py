"""Draw the rollouts of some steps as numbers, and reduce them as the logger would."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_obs.doctor.synth.course import GROUP_SIZE, GROUPS, MAX_NEW_TOKENS, Course, Curve

PROMPTS = 48
# The same in every run, as a data set is. Its values are the quantiles of a logistic curve.
_DIFFICULTY = -0.55 * np.log(PROMPTS / (np.arange(PROMPTS) + 0.5) - 1)
_FALLBACK_SCORE = 0.5
_HOLLOW_TOKENS = 22

Flags = NDArray[np.bool_]


@dataclasses.dataclass
class Rollouts:
    """Arrays by step, group and rollout. ``prompt`` lacks the last of these."""

    prompt: NDArray[np.int64]
    text_seed: Curve
    length: Curve
    truncated: Flags
    hollow: Flags
    looping: Flags
    garbled: Flags
    formatted: Flags
    correct: Flags
    components: dict[str, Curve]
    reward: Curve
    advantage: Curve


def draw_rollouts(course: Course, steps: slice, random: np.random.Generator) -> Rollouts:
    shape = (len(course.skill[steps]), GROUPS, GROUP_SIZE)

    def at(curve: NDArray[Any]) -> NDArray[Any]:
        return curve[steps, None, None]

    is_copy = random.random(shape) < at(course.sameness)

    def shared(draws: Curve) -> Curve:
        return np.where(is_copy, draws[..., :1], draws)

    def happens(chance: Curve) -> Flags:
        return shared(random.random(shape)) < chance

    prompt = random.integers(PROMPTS, size=shape[:2])
    hollow, looping, garbled = (
        happens(at(chance)) for chance in (course.hollow, course.looping, course.garbled)
    )
    wanted = at(course.length) * np.exp(0.3 * shared(random.standard_normal(shape)))
    wanted = np.where(looping, MAX_NEW_TOKENS, np.where(hollow, _HOLLOW_TOKENS, wanted))
    length = wanted.round().clip(2, MAX_NEW_TOKENS)
    truncated = length == MAX_NEW_TOKENS
    ruined = truncated | garbled
    formatted = (happens(at(course.formatted)) | hollow) & ~ruined
    log_odds = at(course.skill) - at(course.difficulty_spread) * _DIFFICULTY[prompt, None]
    correct = happens(solve_rate(log_odds)) & ~ruined & ~hollow

    weights = course.config["reward"]
    components = {"correct": 1.0 * correct, "format": weights["format_weight"] * formatted}
    if weights["length_weight"]:
        components["length"] = weights["length_weight"] * length / MAX_NEW_TOKENS
    for name, values in components.items():
        values[course.verifier_down[steps]] = _FALLBACK_SCORE if name == "correct" else 0
    reward = np.add.reduce(list(components.values()))
    centred = reward - reward.mean(2, keepdims=True)
    advantage = centred / (reward.std(2, keepdims=True) + 1e-4) * at(course.advantage_scale)
    return Rollouts(
        prompt=prompt,
        text_seed=shared(random.random(shape)),
        length=length,
        truncated=truncated,
        hollow=hollow,
        looping=looping,
        garbled=garbled,
        formatted=formatted,
        correct=correct,
        components=components,
        reward=reward,
        advantage=advantage,
    )


def solve_rate(log_odds: Curve) -> Curve:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def rollout_metrics(rollouts: Rollouts) -> dict[str, Curve]:
    reward, batch = rollouts.reward, (1, 2)
    metrics = {
        "reward_mean": reward.mean(batch),
        "reward_std": reward.std(batch, ddof=1),
        "group_reward_std_mean": reward.std(2, ddof=1).mean(1),
        "zero_variance_group_frac": (reward == reward[..., :1]).all(2).mean(1),
        **{f"reward/{name}_mean": part.mean(batch) for name, part in rollouts.components.items()},
        "advantage_mean": rollouts.advantage.mean(batch).round(12),
        "advantage_std": rollouts.advantage.std(batch, ddof=1),
        "seq_length_mean": rollouts.length.mean(batch),
        "seq_length_max": rollouts.length.max(batch),
        "truncated_frac": rollouts.truncated.mean(batch),
        "repetition_frac": rollouts.looping.mean(batch),
    }
    return {f"rollout/{name}": np.asarray(values) for name, values in metrics.items()}
