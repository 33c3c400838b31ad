"""Which metric names mean the reward, the KL, the entropy and so on."""

from collections.abc import Container

# For each signal, the names that can stand for it, best first.
SPELLINGS = {
    "reward_mean": (
        "rollout/reward_mean",
        "reward_mean",
        "batch/reward_mean",
        "buffer/reward_mean",
    ),
    "reward_std": ("rollout/reward_std", "reward_std", "batch/reward_std"),
    "kl": ("policy/kl_to_ref", "kl_mean", "training/kl_to_ref"),
    "entropy": ("policy/entropy", "entropy_mean", "training/entropy"),
    "grad_norm": ("training/grad_norm", "grad_norm"),
    "clip_fraction": ("policy/clip_fraction", "clip_fraction", "training/clip_fraction"),
    "response_length": ("rollout/seq_length_mean", "completion_len_mean", "batch/seq_length_mean"),
    "truncated_frac": ("rollout/truncated_frac", "truncation_rate", "batch/truncated_frac"),
    "zero_variance_group_frac": ("rollout/zero_variance_group_frac", "zero_variance_group_frac"),
    "staleness": ("batch/staleness_mean", "buffer/staleness_mean"),
}


def signal_sources(names: Container[str]) -> dict[str, str]:
    """The metric that stands for each signal, among ``names``.

    >>> signal_sources({"batch/reward_mean", "rollout/reward_mean", "lr"})
    {'reward_mean': 'rollout/reward_mean'}
    """
    found = {
        signal: next((name for name in spellings if name in names), None)
        for signal, spellings in SPELLINGS.items()
    }
    return {signal: name for signal, name in found.items() if name}
