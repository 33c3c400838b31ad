"""A chat model, set up so that it samples from exactly the distribution that the loss scores."""

import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from omegaconf import DictConfig
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from post_training.errors import InputError
from post_training.prompts import Prompt
from post_training.tiny import make_tiny_model, make_tiny_tokenizer


@dataclass(frozen=True)
class Policy:
    model: Any
    reference: Any | None
    """The starting model, frozen. Only kept for a KL penalty."""
    tokenizer: Any
    prompt_texts: list[str]
    """The task's prompts in the model's chat template."""


def load_policy(
    cfg: DictConfig, prompts: list[Prompt], device: torch.device, checkpoint: Path | None = None
) -> Policy:
    if cfg.model.name is None:
        tokenizer = make_tiny_tokenizer(prompts)
        model = make_tiny_model(tokenizer)
    else:
        tokenizer = _load(AutoTokenizer, cfg.model.name, cfg)
        if tokenizer.chat_template is None:
            raise InputError(f"{cfg.model.name} has no chat template; use a chat model")
        # In 16 bits, most updates at a fine-tuning learning rate would round to nothing.
        model = _load(AutoModelForCausalLM, cfg.model.name, cfg, dtype=torch.float32)

    texts = [_apply_template(tokenizer, prompt) for prompt in prompts]
    tokens = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    _check_lengths(model, prompts, tokens, cfg.rollout.max_new_tokens)
    stop_ids = _stop_ids(model, tokenizer)
    tokenizer.pad_token_id = _spare_token_id(tokenizer, used=set(stop_ids).union(*tokens))
    # The model's own defaults (top-p, repetition penalty, ...) would skew the samples.
    model.generation_config = GenerationConfig(
        do_sample=True, top_k=0, eos_token_id=stop_ids, pad_token_id=tokenizer.pad_token_id
    )
    model.eval()  # No dropout, in training either.
    model.register_forward_pre_hook(_add_position_ids, with_kwargs=True)
    model.register_forward_hook(
        partial(_shape_logits, cfg.rollout.temperature, tokenizer.pad_token_id)
    )

    reference = None
    if cfg.train.kl_coeff > 0:
        reference = copy.deepcopy(model).requires_grad_(False).to(device)
    if checkpoint is not None:
        if _load(AutoTokenizer, str(checkpoint), cfg).get_vocab() != tokenizer.get_vocab():
            raise InputError(f"{checkpoint} has another vocabulary; resume with the same prompts")
        saved = _load(AutoModelForCausalLM, str(checkpoint), cfg, dtype=torch.float32)
        model.load_state_dict(saved.state_dict())
    return Policy(model.to(device), reference, tokenizer, texts)


def _load(auto_class: Any, name: str, cfg: DictConfig, **options: Any) -> Any:
    try:
        return auto_class.from_pretrained(
            name, trust_remote_code=cfg.model.trust_remote_code, **options
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name}: {error}") from error


def _apply_template(tokenizer: Any, prompt: Prompt) -> str:
    try:
        text: str = tokenizer.apply_chat_template(
            prompt.messages, add_generation_prompt=True, tokenize=False
        )
    except TemplateError as error:
        raise InputError(f"{prompt.source}: the chat template refuses it: {error}") from error
    return text


def _check_lengths(
    model: Any, prompts: list[Prompt], tokens: list[list[int]], max_new_tokens: int
) -> None:
    limit = getattr(model.config, "max_position_embeddings", None)
    for prompt, ids in zip(prompts, tokens, strict=True):
        if limit is not None and len(ids) + max_new_tokens > limit:
            raise InputError(
                f"{prompt.source}: {len(ids)} tokens and rollout.max_new_tokens="
                f"{max_new_tokens} do not fit the model's {limit} positions"
            )


def _stop_ids(model: Any, tokenizer: Any) -> list[int]:
    ids = model.generation_config.eos_token_id
    ids = ids if isinstance(ids, list) else [ids]
    return sorted({*ids, tokenizer.eos_token_id} - {None})


def _spare_token_id(tokenizer: Any, used: set[int]) -> int:
    """A token to pad with. TorchRL drops it wherever it stands, so it can have no other use."""
    special = [i for i, token in tokenizer.added_tokens_decoder.items() if token.special]
    rarest_first = reversed(range(tokenizer.vocab_size))
    candidates = [tokenizer.pad_token_id, tokenizer.unk_token_id, *special, *rarest_first]
    return int(next(i for i in candidates if i is not None and i not in used))


def _add_position_ids(
    model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Score left-padded rows at the positions that ``generate`` gave them."""
    if len(args) != 2:  # Only TorchRL's scoring calls model(input_ids, attention_mask).
        return None
    input_ids, mask = args
    positions = (mask.long().cumsum(-1) - 1).clamp_min(0)
    return (input_ids,), {"attention_mask": mask, "position_ids": positions, "use_cache": False}


def _shape_logits(
    temperature: float, pad_id: int, model: nn.Module, args: tuple[Any, ...], output: Any
) -> None:
    """Apply the temperature and rule out the pad token, for sampling and scoring alike."""
    output.logits = output.logits / temperature
    output.logits[..., pad_id] = -1e9
