"""The metric names that dashboards built on TorchRL's own recipes use."""

import functools
import warnings
from typing import Literal

from torchrl_obs.logger.tensors import Metrics

LegacyKeys = Literal["grpo", "ei"]

REMOVED_IN = "0.3"
REPLACEMENTS = {
    "grpo": {
        "training/entropy_loss": "training/loss_entropy",
        "training/kl_approx_to_inference": "training/kl_approx",
        "inference/batch_policy_version": "batch/policy_version_min",
        "inference/batch_policy_age": "batch/staleness_max",
        "inference/staleness_mean": "buffer/staleness_mean",
        "inference/staleness_max": "buffer/staleness_max",
    },
    "ei": {
        "reward from buffer": "buffer/reward_mean",
        "reward from batch": "batch/reward_mean",
        "seq_length from buffer": "buffer/seq_length_mean",
        "loss_sft, from loss": "training/loss_sft",
        "loss_kl_to_ref, from loss": "training/loss_kl_to_ref",
        "kl_to_ref, from loss": "training/kl_to_ref",
        "grad_norm": "training/grad_norm",
        "write_count, from buffer": "buffer/write_count",
        "gradient_step_throughput (gradient step per write)": "throughput/gradient_steps_per_write",
        "optim_step_throughput (optim step per write)": "throughput/optim_steps_per_write",
        "data_read_count (total)": "buffer/data_read_count",
        "current_policy_version (collector)": "inference/policy_version",
        "batch_policy_version (sampled batch)": "batch/policy_version_min",
        "batch_policy_age (sampled batch)": "batch/staleness_max",
        "throughput (steps per second)": "throughput/gradient_steps_per_second",
    },
}


def legacy_metrics(metrics: Metrics, legacy_keys: LegacyKeys) -> Metrics:
    """The legacy twin of each metric that has one."""
    return {old: metrics[new] for old, new in REPLACEMENTS[legacy_keys].items() if new in metrics}


@functools.cache
def warn_of_removal() -> None:
    """Give the process its one ``FutureWarning``."""
    lines = [
        f"  {recipe}: {old!r} -> {new!r}"
        for recipe, table in REPLACEMENTS.items()
        for old, new in table.items()
    ]
    heading = f"Legacy metric keys will be removed in torchrl_obs {REMOVED_IN}. Use their twins:"
    warnings.warn("\n".join([heading, *lines]), FutureWarning, stacklevel=3)
