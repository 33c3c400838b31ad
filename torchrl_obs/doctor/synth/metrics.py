"""What the trainer measures at some steps: the course, seen through the noise of a batch."""

import math

import numpy as np

from torchrl_obs.doctor.synth.course import BUFFER_CAPACITY, Course, Curve
from torchrl_obs.doctor.synth.rollouts import Rollouts, rollout_metrics

_CLIP_EPSILON = 0.2


def step_metrics(
    course: Course, steps: slice, rollouts: Rollouts, random: np.random.Generator
) -> dict[str, Curve]:
    """Under the names that ``PostTrainingLogger`` gives them."""

    def measured(curve: Curve, noise: float) -> Curve:
        return curve[steps] * random.lognormal(0, noise, len(curve[steps]))

    metrics = rollout_metrics(rollouts)
    kl, last_share = measured(course.kl, 0.12), measured(course.last_quarter_share, 0.03)
    to_sampling = measured(course.kl_to_sampling, 0.15)
    value_error = measured(course.value_error, 0.1)
    # For normal log-ratios the KL is half their variance, which gives the ESS and clipping.
    clipped = np.vectorize(math.erfc)(_CLIP_EPSILON / (2 * np.sqrt(to_sampling)))
    loss = random.normal(0, 0.02, len(kl)) * metrics["rollout/advantage_std"]
    return metrics | {
        "policy/entropy": measured(course.entropy, 0.04),
        "policy/kl_to_ref": kl,
        **{f"policy/kl_to_ref_quarter_{n}": 4 * kl * (1 - last_share) / 3 for n in (1, 2, 3)},
        "policy/kl_to_ref_quarter_4": 4 * kl * last_share,
        "policy/kl_to_sampling": to_sampling,
        "policy/ess": np.exp(-2 * to_sampling),
        "policy/clip_fraction": clipped,
        "policy/mismatch_k3": measured(course.mismatch, 0.15),
        "training/loss_objective": loss,
        "training/grad_norm": measured(course.grad_norm, 0.2),
        "training/loss_critic": 0.25 * value_error,
        "value_explained_variance": 1 - value_error,
        "lr": np.full(len(kl), course.config["optimizer"]["lr"]),
        "batch/staleness_mean": course.staleness[steps] + random.uniform(-0.3, 0.3, len(kl)),
        "buffer/size": (BUFFER_CAPACITY * measured(course.buffer_fill, 0.06)).round(),
    }


def phase_seconds(course: Course) -> list[dict[str, Curve]]:
    """For each rank, the length of its phases at every step."""
    random = np.random.default_rng([course.seed, 3])
    ranks = []
    for pace in course.rank_pace:
        phases = {
            name: seconds * random.lognormal(0, 0.05, course.n_steps)
            for name, seconds in course.seconds.items()
        }
        phases["generate"] *= pace * (0.5 + 0.5 * course.length / course.length[0])
        ranks.append(phases)
    return ranks


def time_metrics(step_seconds: Curve, rollouts: Rollouts) -> dict[str, Curve]:
    tokens = rollouts.length.sum((1, 2))
    return {"time/step_s": step_seconds, "throughput/tokens_per_second": tokens / step_seconds}
