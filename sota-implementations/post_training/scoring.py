"""From ragged rollouts to the padded tensors that models and losses take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torchrl.modules.llm import TransformersWrapper

TOKENS = ("tokens", "full")
RESPONSE_MASK = ("masks", "all_assistant_mask")
SAMPLING_LOG_PROBS = ("log_probs", "full")
REF_LOG_PROBS = ("next", "ref_log_probs", "full")


def make_scorer(model: Any, tokenizer: Any) -> TransformersWrapper:
    return TransformersWrapper(
        model, tokenizer=tokenizer, input_mode="tokens", generate=False, pad_output=True
    )


def pad(rollouts: TensorDictBase, pad_id: int, device: torch.device) -> TensorDictBase:
    """What a loss reads, as ``[B, L]`` tensors on ``device``, padded on the left."""
    fill: dict[NestedKey, float] = {
        TOKENS: pad_id,
        RESPONSE_MASK: False,
        SAMPLING_LOG_PROBS: 0.0,
        REF_LOG_PROBS: 0.0,
        "advantage": 0.0,
    }
    padded = TensorDict(batch_size=rollouts.batch_size)
    for key, value in fill.items():
        column = rollouts.get(
            key, None, as_padded_tensor=True, padding_side="left", padding_value=value
        )
        if column is not None:
            padded[key] = column.to(device)
    return padded


@torch.no_grad()
def add_log_probs(rollouts: TensorDictBase, key: NestedKey, scorer: TransformersWrapper) -> None:
    """Store each response token's log-prob under ``key``, with zeros for the prompt."""
    padded = pad(rollouts, scorer.tokenizer.pad_token_id, scorer.model.device)
    log_probs = scorer(padded.select(TOKENS))["log_probs", "full"]
    # SFTLoss does not mask the reference's log-probs itself.
    log_probs = log_probs.where(padded[RESPONSE_MASK], 0.0).cpu()
    for rollout, row in zip(rollouts.unbind(0), log_probs, strict=True):
        rollout[key] = row[-len(rollout[TOKENS]) :]


@contextmanager
def watch_response_tokens(model: Any, padded: TensorDictBase) -> Iterator[dict[str, torch.Tensor]]:
    """Take ``log_probs`` and ``entropy``, both ``[B, L]``, from the forward pass in the block.

    The losses return neither, and this saves running the model a second time.
    """
    mask, seen = padded[RESPONSE_MASK], {}

    @torch.no_grad()
    def record(model: Any, args: Any, output: Any) -> None:
        logits = output.logits[:, :-1][mask[:, 1:]]
        distribution = torch.distributions.Categorical(logits=logits, validate_args=False)
        zeros = logits.new_zeros(mask.shape)
        seen["log_probs"] = zeros.masked_scatter(mask, distribution.log_prob(padded[TOKENS][mask]))
        seen["entropy"] = zeros.masked_scatter(mask, distribution.entropy())

    with model.register_forward_hook(record):
        yield seen
