"""The charts that TensorBoard's Custom Scalars tab opens on."""

import re

_CHARTS = {
    "1. Is it learning?": {
        "Reward": r"(rollout|batch)/reward_mean",
        "Groups with no learning signal": r"rollout/zero_variance_group_frac",
        "Response length": r"(rollout|batch)/seq_length_mean",
    },
    "2. Is it stable?": {
        "Entropy": r"policy/entropy",
        "KL": r"policy/kl_to_(ref|sampling)",
        "Gradient norm": r"training/grad_norm",
        "Loss": r"training/loss(_.*)?",
        "Clipped tokens, truncated responses": r"(policy/clip_fraction|rollout/truncated_frac)",
        "Staleness": r"batch/staleness_(mean|max)",
    },
    "3. Where does the time go?": {
        "Seconds per phase": r"(time/.*|weight_sync/latency_s)",
        "Steps per second": r"throughput/gradient_steps_per_second",
        "Response tokens per second": r"throughput/tokens_per_second",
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
