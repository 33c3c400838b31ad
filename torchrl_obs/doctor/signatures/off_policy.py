"""What is trained on does not come from the policy that is trained."""

from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.spells import above, rise
from torchrl_obs.doctor.statistics import median
from torchrl_obs.doctor.verdicts import by_harm


@signature(
    needs="the trainer's scores of fresh rollouts, with `log_policy(..., old_log_probs=)`",
    actions=[
        "Apply the sampling temperature, top-p and top-k in the loss too, or turn them off.",
        "Check that both engines have the same weights, precision and tokens.",
        "Correct the loss with truncated importance sampling.",
    ],
)
def train_inference_mismatch(
    seen: Observations, *, kl: float = 0.02, log_prob: float = 0.08, prob: float = 0.025
) -> Symptom | None:
    """The trainer and the sampling engine disagree by more than rounding explains."""
    measures = {
        "mismatch_kl": (kl, "a KL of {:.2g}"),
        "mismatch_log_prob": (log_prob, "{:.2g} in log-probability"),
        "mismatch_prob": (prob, "{:.2g} in probability"),
    }
    curve = seen.need(*measures)
    limit, amount = measures[curve.name]
    spell = above(curve.with_values(abs(curve.values)), limit)
    if spell is None:
        return None
    told = f"The trainer and the sampling engine differ by {amount.format(spell.level)} a token."
    return by_harm(seen, spell, told)


@signature(
    needs="policy versions in the batch of `log_collection_step`, or `staleness`",
    actions=[
        "Check that new weights reach every collector.",
        "Sync weights more often, or shrink the buffer or the queue.",
        "Drop rollouts past a greatest age.",
    ],
)
def stale_rollouts(
    seen: Observations, *, limit: float = 16.0, growth: float = 3.0, runaway: float = 64.0
) -> Symptom | None:
    """Rollouts come from a policy many updates old."""
    age = seen.need("staleness")
    spell = rise(age, growth, limit / 2, share=0.8) or above(age, limit)
    if spell is None:
        return None
    quarter = max(1, spell.points // 4)
    earlier = median(age.values[spell.stop - 2 * quarter : spell.stop - quarter])
    latest = median(age.values[spell.stop - quarter : spell.stop])
    told = f"Rollouts are {latest:.3g} policy versions old when they are trained on."
    # Any buffer or sync interval bounds the age. Without new weights it climbs steadily.
    never_resets = age.values[spell.stop - 2 * quarter : spell.stop].min() >= earlier / 2
    is_cut_off = latest >= runaway and latest >= 1.2 * earlier and bool(never_resets)
    if is_cut_off:
        told += " Their age keeps growing, as it does when no new weights arrive."
    is_lost = is_cut_off and seen.progress.stagnant(spell.first_step)
    return by_harm(seen, spell, told, is_lost=is_lost, level=latest)
