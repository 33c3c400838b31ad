"""Gradient steps. A batch gives the same gradient however many micro-batches it is split into."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig
from tensordict import TensorDictBase

from post_training.algorithm import Algorithm
from post_training.policy import Policy
from post_training.scoring import (
    REF_LOG_PROBS,
    RESPONSE_MASK,
    SAMPLING_LOG_PROBS,
    make_scorer,
    pad,
    watch_response_tokens,
)


@dataclass(frozen=True)
class MicroBatch:
    rollouts: TensorDictBase
    rollout_share: float
    """Its fraction of the batch's rollouts."""
    token_share: float
    """Its fraction of the batch's response tokens."""


def split_batch(batch: TensorDictBase, parts: int) -> list[MicroBatch]:
    """Exactly ``parts`` micro-batches. A batch that is too small for that is repeated whole."""
    rows = torch.arange(len(batch)).repeat(math.ceil(parts / len(batch)))
    lengths = torch.stack([row[RESPONSE_MASK].sum() for row in batch.unbind(0)])
    return [
        MicroBatch(
            batch[part], len(part) / len(rows), float(lengths[part].sum() / lengths[rows].sum())
        )
        for part in rows.tensor_split(parts)
    ]


class Learner:
    def __init__(self, cfg: DictConfig, policy: Policy, algorithm: Algorithm) -> None:
        self.model = policy.model
        self.pad_id = policy.tokenizer.pad_token_id
        self.max_grad_norm = cfg.train.max_grad_norm
        self.loss = algorithm.make_loss(make_scorer(policy.model, policy.tokenizer))
        self.optimizer = torch.optim.Adam(policy.model.parameters(), lr=cfg.train.lr)

    def backward(self, micro_batch: MicroBatch) -> tuple[Any, dict[str, Any]]:
        """Add to the gradient. Returns the loss output, and the arguments of ``log_policy``."""
        padded = pad(micro_batch.rollouts, self.pad_id, self.model.device)
        mask = padded[RESPONSE_MASK]
        padded["masks", "all_attention_mask"] = padded["tokens", "full"] != self.pad_id
        with watch_response_tokens(self.model, padded) as per_token:
            loss = self.loss(padded.to_lazystack(0))

        if loss.loss_kl_to_ref is not None:
            # TorchRL averages over prompt and padding too, so long prompts would weaken it.
            undilute = mask.numel() / mask.sum()
            loss.kl_to_ref = loss.kl_to_ref * undilute
            loss.loss_kl_to_ref = loss.loss_kl_to_ref * undilute
        shares = {"loss_kl_to_ref": micro_batch.token_share}
        terms = [
            term.squeeze() * shares.get(name, micro_batch.rollout_share)
            for name, term in loss.items()
            if name.startswith("loss_")
        ]
        torch.stack(terms).sum().backward()

        return loss, {
            **per_token,
            "mask": mask,
            "sampling_log_probs": padded[SAMPLING_LOG_PROBS],
            "ref_log_probs": padded.get(REF_LOG_PROBS, None),
        }

    def step(self) -> float:
        """Update the weights, unless the gradient is not finite. Returns its norm, unclipped."""
        norm = float(torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.max_grad_norm))
        if math.isfinite(norm):
            self.optimizer.step()
        self.optimizer.zero_grad()
        return norm
