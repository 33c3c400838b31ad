"""What each signal is called on a page, and its unit."""

from collections.abc import Mapping
from typing import NamedTuple

from torchrl_obs.signals import COMPONENT_PREFIX


class Label(NamedTuple):
    title: str
    unit: str = ""


_LABELS = {
    "reward_mean": Label("Mean reward"),
    "eval_reward": Label("Evaluation reward"),
    "zero_variance_group_frac": Label("Groups with all-equal rewards", "%"),
    "entropy": Label("Entropy", "nats"),
    "kl": Label("KL to the reference", "nats"),
    "kl_to_old": Label("KL to the sampling policy", "nats"),
    "response_length": Label("Response length", "tokens"),
    "truncated_frac": Label("Truncated responses", "%"),
    "staleness": Label("Staleness", "versions"),
    "loss": Label("Loss"),
    "grad_norm": Label("Gradient norm"),
    "clip_fraction": Label("Clip fraction", "%"),
    "step_time": Label("Step time", "s"),
    "reward_std": Label("Reward's standard deviation"),
    "reward_max": Label("Highest reward"),
    "group_reward_std": Label("Reward's deviation within groups"),
    "kl_per_sequence": Label("KL per sequence", "nats"),
    **{f"kl_quarter_{n}": Label(f"KL in quarter {n} of a response", "nats") for n in (1, 2, 3, 4)},
    "lr": Label("Learning rate"),
    "response_length_max": Label("Longest response", "tokens"),
    "repetition_frac": Label("Repetition", "%"),
    "advantage_mean": Label("Mean advantage"),
    "advantage_std": Label("Advantage's standard deviation"),
    "advantage_max": Label("Highest advantage"),
    "value_loss": Label("Value loss"),
    "explained_variance": Label("Explained variance"),
    "mismatch_kl": Label("KL between sampler and trainer", "nats"),
    "mismatch_log_prob": Label("Log-prob gap between sampler and trainer", "nats"),
    "mismatch_prob": Label("Probability gap between sampler and trainer"),
    "ess": Label("Effective sample size"),
    "buffer_size": Label("Buffer size", "rows"),
    "generation_time": Label("Generation time", "s"),
    "weight_sync_time": Label("Weight sync time", "s"),
    "tokens_per_second": Label("Throughput", "tokens/s"),
    "steps_per_second": Label("Pace", "steps/s"),
}

# Those that a page shows unasked, in this order.
MAIN_SIGNALS = tuple(_LABELS)[: list(_LABELS).index("step_time") + 1]


def signal_label(name: str, sources: Mapping[str, list[str]] | None = None) -> Label:
    """``sources`` are a run's ``signal_sources()``, which may tell of another unit.

    >>> signal_label("entropy"), signal_label("reward/format").title
    (Label(title='Entropy', unit='nats'), 'Reward: format')
    """
    if name == "kl" and sources and sources.get("kl_per_sequence", ()) == sources.get("kl"):
        return _LABELS[name]._replace(unit="nats per sequence")
    if name.startswith(COMPONENT_PREFIX):
        return Label(f"Reward: {name.removeprefix(COMPONENT_PREFIX)}")
    return _LABELS.get(name, Label(name))


def metric_unit(name: str) -> str:
    """Seconds, where the name says so. Nothing else is known of a metric."""
    is_rate = name.endswith("per_s")
    return "s" if name.startswith("timing_s/") or (name.endswith("_s") and not is_rate) else ""
