"""The hidden state of a made-up run at each step, from which its records are drawn."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

Curve = NDArray[np.float64]

GROUPS = 16
GROUP_SIZE = 8
MAX_NEW_TOKENS = 256
BUFFER_CAPACITY = 512
CHECKPOINTS = 20


@dataclasses.dataclass
class Course:
    """Every curve has a value for each of the steps 1, 2, 3...

    Attributes:
        skill: The log-odds of solving a prompt of average difficulty.
        difficulty_spread: How much prompts differ, in log-odds.
        sameness: The chance that a rollout is a copy of its group's first.
        formatted: The chance that a response has its answer tags.
        length: The median tokens of a response, before the limit cuts it.
        padding: The share of a response that is filler.
        hollow: The chance that a response is tags around a placeholder.
        looping: The chance that a response repeats a phrase up to the limit.
        garbled: The chance that a response is random words.
        verifier_down: Where it is true, every response gets a fallback score.
        last_quarter_share: The part of the KL that is in the last quarter of a response.
        seconds: The length of each phase.
        rank_pace: For each rank, its time to generate as a multiple of the phase's.
    """

    seed: int
    config: dict[str, Any]
    skill: Curve
    difficulty_spread: Curve
    sameness: Curve
    formatted: Curve
    length: Curve
    padding: Curve
    hollow: Curve
    looping: Curve
    garbled: Curve
    verifier_down: NDArray[np.bool_]
    advantage_scale: Curve
    entropy: Curve
    kl: Curve
    last_quarter_share: Curve
    kl_to_sampling: Curve
    mismatch: Curve
    grad_norm: Curve
    value_error: Curve
    staleness: Curve
    buffer_fill: Curve
    seconds: dict[str, Curve]
    rank_pace: list[Curve]
    onset: int | None = None

    @property
    def n_steps(self) -> int:
        return len(self.skill)


def healthy_course(n_steps: int, seed: int) -> Course:
    """A policy that learns sums. Its entropy falls by 80%, and its spikes recover."""
    random = np.random.default_rng([seed, 0])
    progress = np.arange(1, n_steps + 1) / n_steps
    learned = (1 - np.exp(-2 * progress)) / (1 - np.exp(-2))

    def constant(value: float) -> Curve:
        return np.full(n_steps, float(value))

    def wander(size: float) -> Curve:
        """Slow noise around 1, which makes seeds differ by more than their batches do."""
        knots = random.normal(0, size, 13)
        return np.exp(np.interp(progress, np.linspace(0, 1, len(knots)), knots))

    hard_batch = np.where(random.random(n_steps) < 0.01, random.uniform(3, 12, n_steps), 1)
    return Course(
        seed=seed,
        config={
            "synthetic": True,
            "seed": seed,
            "optimizer": {"lr": 1e-6, "max_grad_norm": 1.0, "epochs": 1},
            "loss": {"kl_coef": 0.01, "entropy_coef": 0.001, "value_lr": 1e-5},
            "reward": {"format_weight": 0.1, "length_weight": 0.0},
            "sampling": {"temperature": 1.0, "max_new_tokens": MAX_NEW_TOKENS},
            "group_size": GROUP_SIZE,
        },
        skill=-1.3 + 3.2 * learned + np.log(wander(0.04)),
        difficulty_spread=constant(1.0),
        sameness=0.1 * learned,
        formatted=1 - 0.25 * np.exp(-6 * progress),
        length=(55 + 20 * learned) * wander(0.01),
        padding=constant(0),
        hollow=constant(0),
        looping=constant(0.001),
        garbled=constant(0),
        verifier_down=np.zeros(n_steps, bool),
        advantage_scale=constant(1),
        entropy=1.1 * 0.2**learned * wander(0.02),
        kl=(0.0005 + 0.04 * learned) * wander(0.03) * np.sqrt(hard_batch),
        last_quarter_share=constant(0.27),
        kl_to_sampling=constant(0.004),
        mismatch=constant(0.0005),
        grad_norm=(0.8 - 0.25 * learned) * wander(0.03) * hard_batch,
        value_error=0.8 - 0.45 * learned,
        staleness=constant(1),
        buffer_fill=constant(0.75),
        seconds={
            "generate": constant(6),
            "reward": constant(0.4),
            "train": constant(4),
            "weight_sync": constant(0.6),
        },
        rank_pace=[constant(1)],
    )
