"""The reward falls, or never rises."""

import numpy as np

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.progress import Fall, Reward
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.spells import MIN_POINTS
from torchrl_obs.doctor.standstill import standstill
from torchrl_obs.doctor.statistics import confidence, median
from torchrl_obs.doctor.verdicts import not_finite

_NEEDS_REWARD = "the mean reward of fresh rollouts, as `log_rollouts` does or as `reward_mean`"
# A smaller KL is the rounding of log-probabilities.
_LEAST_DRIFT = 1e-3


@signature(
    needs=_NEEDS_REWARD,
    actions=[
        "Resume from before the fall, with a lower learning rate or a stronger KL penalty.",
        "Check whether the prompts, the reward function or its grader changed at the onset.",
    ],
)
def reward_collapse(
    seen: Observations,
    *,
    depth: float = 0.3,
    critical_depth: float = 0.7,
    min_points: int = 20,
    dip: int = 10,
) -> Symptom | None:
    """The reward lost much of what it had gained, or fell far below where it started."""
    if broken := not_finite(seen, "reward_mean"):
        return broken
    seen.need("reward_mean", "eval_reward")
    for reward in filter(None, [seen.reward, seen.held_out]):
        falls = [fall for fall in reward.falls if fall.depth >= depth and fall.lost >= 1 / 3]
        if not falls or (falls[-1].low != reward.now and sum(f.low.points for f in falls) < dip):
            continue
        worst, latest = max(falls, key=lambda fall: fall.depth), falls[-1]
        ongoing = latest.low == reward.now
        # Many runs dip before they first climb, so a fall from the opening level gets longer.
        # So does one that the policy did not cause.
        least = min_points * (3 if latest.lost >= 2 or _is_a_switch(seen, reward, latest) else 1)
        # Harder prompts lower the reward too, but not to its start, and it climbs again.
        is_lost = (
            ongoing
            and reward is seen.reward
            and latest.depth >= critical_depth
            and latest.lost >= 0.9
            and len(reward.curve.since(latest.onset_step)) >= least
            and not reward.gain(latest.low.first_step + 1)
            and seen.progress.harm(latest.onset_step) is not None
        )
        fall = latest if is_lost else worst
        return Symptom(
            "critical" if is_lost else "warning",
            fall.onset_step,
            confidence(fall.sigmas, 4.5),
            _tell_fall(reward, fall, "reward" if reward is seen.reward else "held-out reward"),
            {
                "signal": reward.curve.name,
                "baseline": fall.peak.mean,
                "level": fall.low.mean,
                "now": reward.now.mean,
                "sigmas": fall.sigmas,
            },
            None if ongoing else latest.low.last_step,
        )
    return None


@signature(
    needs=_NEEDS_REWARD,
    actions=[
        "Read some rollouts, and check that the better ones get the higher reward.",
        "Raise the learning rate if the KL and the entropy have hardly moved.",
        "Check that the weights which generate are updated.",
    ],
)
def no_learning(
    seen: Observations, *, min_points: int = 30, constant_points: int = 50, idle_batches: int = 20
) -> Symptom | None:
    """The reward has never risen beyond its noise, or the run finds nothing to take a step on."""
    if idle := standstill(seen, idle_batches):
        return idle
    seen.need("reward_mean", "eval_reward")
    reward = seen.reward or seen.held_out
    if reward is None or any(r.gain(by=0.02) for r in (seen.reward, seen.held_out) if r):
        return None
    curve = reward.curve
    # A row that is logged every few steps is usually their mean, and so counts for more.
    is_sparse = curve.steps[-1] - curve.steps[0] >= 3 * min_points
    least = min_points // 3 if is_sparse or reward.is_constant else min_points
    seen.need(curve.name, min_points=least)
    if reward.is_at_its_top or any(fall.lost < 2 and fall.depth >= 0.3 for fall in reward.falls):
        return None  # There was nothing left to learn, or it learned and then collapsed.
    first, third = int(curve.steps[0]), max(1, len(curve) // 3)
    early, late = curve.level(0, third), curve.level(len(curve) - third, len(curve))
    if reward.is_constant:
        told = f"The reward has been exactly {early.mean:.3g} on all {len(curve):,} points."
    else:
        told = (
            f"The reward has not risen in {curve.steps[-1] - first:,} steps: {early.mean:.3g} in "
            f"the first third and {late.mean:.3g} in the last, with noise of {curve.noise:.2g}."
        )
    # A flat reward may yet take off, but one that never varies gives nothing to learn from.
    # A hard task earns nothing until its first success, so that gets twice as long.
    is_lost = reward.is_constant and len(curve) >= constant_points * (1 if late.mean > 0 else 2)
    is_lost = is_lost and reward is seen.reward and seen.equal_share(first) in (None, 1.0)
    is_lost = is_lost and (late.mean > 0 or not _is_moving(seen, late.first_step))
    if reward.is_constant and seen.progress.may_be_perfect:
        told += " Either the task is solved, or the grader passes everything."
        is_lost = False
    return Symptom(
        "critical" if is_lost else "warning",
        first,
        confidence(len(curve), least),
        told,
        {"signal": curve.name, "baseline": early.mean, "level": late.mean, "noise": curve.noise},
    )


def _is_a_switch(seen: Observations, reward: Reward, fall: Fall) -> bool:
    """A drop within one step, with the policy where it was, to rewards that still vary."""
    kl, after = seen.get("kl"), reward.curve.since(fall.onset_step)
    if kl is None or not np.ptp(after) or after[0] > (fall.peak.mean + 3 * fall.low.mean) / 4:
        return False
    before = kl.values[: kl.index(fall.onset_step)][-2 * MIN_POINTS :]
    return len(before) > 0 and median(kl.since(fall.onset_step)) <= 2 * median(before)


def _is_moving(seen: Observations, since: int) -> bool:
    """Whether the policy still changes, as under a second loss, and so may yet find a success."""
    kl = seen.get("kl")
    if kl is None or median(kl.since(since)) < _LEAST_DRIFT:
        return False
    return Reward(kl).gain((kl.steps[0] + since) / 2) is not None


def _tell_fall(reward: Reward, fall: Fall, name: str) -> str:
    told = (
        f"The {name} fell from {fall.peak.mean:.3g} (steps {fall.peak.first_step} to "
        f"{fall.peak.last_step}) to {fall.low.mean:.3g} (steps {fall.low.first_step} to "
        f"{fall.low.last_step}), with noise of {reward.curve.noise:.2g}."
    )
    return told if fall.low == reward.now else f"{told} It is now at {reward.now.mean:.3g}."
