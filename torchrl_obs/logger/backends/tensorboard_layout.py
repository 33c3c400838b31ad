"""The charts that TensorBoard's Custom Scalars tab opens on."""

import re

# A run's lines all have one colour, so a chart holds several only if they are parts of a whole.
_CHARTS = {
    "1. Is it learning?": {
        "Reward of fresh rollouts": "rollout/reward_mean",
        "Reward of training batches": "batch/reward_mean",
        "Share of groups with equal rewards": "rollout/zero_variance_group_frac",
    },
    "2. Is it stable?": {
        "Entropy": "policy/entropy",
        "KL to the sampling policy": "policy/kl_to_sampling",
        "KL to the reference": "policy/kl_to_ref",
        "Gradient norm": "training/grad_norm",
        "Response length": "rollout/seq_length_mean",
        "Share of truncated responses": "rollout/truncated_frac",
        "Loss terms": "training/loss(_.*)?",
        "Share of clipped tokens": "policy/clip_fraction",
        "Staleness": "batch/staleness_mean",
    },
    "3. Where does the time go?": {
        "Seconds per phase": "(time/.*|weight_sync/latency_s)",
        "Steps per second": "throughput/gradient_steps_per_second",
        "Response tokens per second": "throughput/tokens_per_second",
    },
}


def layout(prefix: str) -> dict[str, dict[str, list[object]]]:
    """The argument of ``SummaryWriter.add_custom_scalars``, for tags that start with ``prefix``."""
    return {
        section: {
            title: ["Multiline", [f"^{re.escape(prefix)}{tags}$"]] for title, tags in charts.items()
        }
        for section, charts in _CHARTS.items()
    }
