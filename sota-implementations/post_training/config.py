"""Defaults that depend on the model and the task, and checks of the options."""

import math
from collections.abc import Callable
from typing import Any

import torch
from omegaconf import DictConfig, ListConfig, OmegaConf

from post_training.errors import InputError

OmegaConf.register_new_resolver(
    "by_model",
    lambda tiny, pretrained, *, _root_: tiny if _root_.model.name is None else pretrained,
)
OmegaConf.register_new_resolver(
    "by_task", lambda built_in, own, *, _root_: built_in if _root_.task.prompts is None else own
)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


_RULES: list[tuple[str, Callable[[Any], bool], list[str]]] = [
    ("sync or async", lambda v: v in ("sync", "async"), ["mode"]),
    (
        "true or false",
        lambda v: type(v) is bool,
        ["halt", "model.trust_remote_code", "profile.memory", "profile.stacks"],
    ),
    (
        "a list of steps, such as [3,4]",
        lambda v: isinstance(v, ListConfig) and all(type(n) is int and 0 <= n < 2**63 for n in v),
        ["profile.steps"],
    ),
    ("a whole number, 0 or more", lambda v: type(v) is int and v >= 0, ["seed"]),
    (
        "null or a whole number, 0 or more",
        lambda v: v is None or (type(v) is int and v >= 0),
        ["ray.rounds_ahead"],
    ),
    (
        "a whole number, 1 or more",
        lambda v: type(v) is int and v >= 1,
        [
            "rollout.prompts_per_round",
            "rollout.max_new_tokens",
            "train.rounds",
            "train.epochs",
            "train.batch_size",
            "train.gradient_accumulation_steps",
            "ray.collectors",
            "ray.weight_sync_every",
            "ray.cpus_per_collector",
            "checkpoint.every",
            "checkpoint.keep",
            "expert_iteration.top_k",
        ],
    ),
    ("a whole number, 2 or more", lambda v: type(v) is int and v >= 2, ["rollout.group_size"]),
    ("a number", _is_number, ["task.success_threshold"]),
    (
        "a number above 0",
        lambda v: _is_number(v) and v > 0,
        ["rollout.temperature", "train.max_grad_norm", "ray.start_timeout_s"],
    ),
    (
        "a number, 0 or more",
        lambda v: _is_number(v) and v >= 0,
        ["train.lr", "train.kl_coeff", "grpo.entropy_coeff"],
    ),
    (
        "null, a fraction of one GPU or a whole number",
        lambda v: v is None or (_is_number(v) and v >= 0 and (v < 1 or v % 1 == 0)),
        ["ray.gpus_per_collector"],
    ),
    ("a list of paths", lambda v: isinstance(v, ListConfig), ["ray.files"]),
    ("a number between 0 and 1", lambda v: _is_number(v) and 0 < v < 1, ["grpo.clip_epsilon"]),
    (
        "a name or a path",
        lambda v: v is None or (type(v) is str and v != ""),
        ["model.name", "task.prompts", "task.reward", "task.eval_reward", "doctor_config"],
    ),
]


def check_options(cfg: DictConfig) -> None:
    for expected, holds, keys in _RULES:
        for key in keys:
            section = key.partition(".")[0]
            if section in cfg and not holds(value := OmegaConf.select(cfg, key)):
                raise InputError(f"{key} must be {expected}, not {value!r}")


def check_all_take_effect(cfg: DictConfig, given: list[str]) -> None:
    """Only for the command line: a resume may switch off what its checkpoint has options for."""
    for key in given:
        section = key.partition(".")[0]
        if section == "ray" and cfg.mode == "sync":
            raise InputError(f"{key} needs mode=async")
        if section == "halt_policy" and cfg.halt is False:
            raise InputError(f"{key} needs halt=true")
        if key in ("profile.memory", "profile.stacks") and cfg.profile.steps == []:
            raise InputError(f"{key} needs profile.steps, such as profile.steps=[3,4]")


def round_size(cfg: DictConfig) -> int:
    return int(cfg.rollout.prompts_per_round * cfg.rollout.group_size)


def pick_device(name: str) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(f"device={name} is not available here; use auto or cpu") from error
