"""The peer: logging written plainly, the way TorchRL's own recipes do it."""

from typing import Any

import torch


def reward_and_length(rows: Any) -> dict[str, float]:
    rewards = torch.cat(rows.get(("next", "reward"), as_list=True))
    lengths = [tokens.numel() for tokens in rows.get(("tokens", "response"), as_list=True)]
    return {
        "reward_mean": float(rewards.mean()),
        "seq_length_mean": float(torch.tensor(lengths, dtype=torch.float).mean()),
    }


def padded_reward_and_length(rows: Any) -> dict[str, float]:
    return {
        "reward_mean": float(rows["next", "reward"].mean()),
        "seq_length_mean": float(rows["masks", "all_assistant_mask"].sum(1).float().mean()),
    }


def batch_statistics(rows: Any, version: int, max_new_tokens: int) -> dict[str, float]:
    """The keys that the logger gives for a batch, with no care for NaN or padding."""
    rewards = torch.cat(rows.get(("next", "reward"), as_list=True))
    advantages = torch.cat(rows.get("advantage", as_list=True))
    staleness = version - rows["next", "policy_version"].float()
    responses = rows.get(("tokens", "response"), as_list=True)
    lengths = torch.tensor([tokens.numel() for tokens in responses], dtype=torch.float)
    return {
        "reward_mean": float(rewards.mean()),
        "reward_std": float(rewards.std()),
        "reward_min": float(rewards.min()),
        "reward_max": float(rewards.max()),
        "advantage_mean": float(advantages.mean()),
        "advantage_std": float(advantages.std()),
        "seq_length_mean": float(lengths.mean()),
        "seq_length_max": float(lengths.max()),
        "truncated_frac": float((lengths >= max_new_tokens).float().mean()),
        "staleness_mean": float(staleness.mean()),
        "staleness_max": float(staleness.max()),
    }


def recipe_step(backend: Any, buffer: Any, batch: Any, loss: Any, version: int, step: int) -> None:
    """A scan of the buffer, one ``float()`` for each field, then the backend."""
    metrics = {f"buffer/{key}": value for key, value in reward_and_length(buffer[:]).items()}
    metrics |= {f"training/{key}": float(value.mean()) for key, value in loss.items()}
    metrics["buffer/write_count"] = buffer.write_count
    metrics["batch/staleness_max"] = version - int(batch["next", "policy_version"].min())
    backend.log_metrics(metrics, step=step)


def policy_statistics(
    current: torch.Tensor, sampling: torch.Tensor, ref: torch.Tensor, mask: torch.Tensor
) -> dict[str, float]:
    log_weight = (current - sampling)[mask].double()
    to_ref = (ref - current)[mask].double()
    ess = (2 * log_weight.logsumexp(0) - (2 * log_weight).logsumexp(0)).exp() / len(log_weight)
    return {
        "kl_to_sampling": float((log_weight.expm1() - log_weight).mean()),
        "kl_to_ref": float((to_ref.expm1() - to_ref).mean()),
        "ess": float(ess),
        "clip_fraction": float(((log_weight.exp() - 1).abs() > 0.2).double().mean()),
    }
