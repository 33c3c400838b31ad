"""A task is prompts and a reward. Two are built in."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from post_training.errors import InputError
from post_training.prompts import Prompt, read_prompts
from post_training.rewards import Reward, load_reward_function


@dataclass(frozen=True)
class Task:
    prompts: list[Prompt]
    reward: Reward
    eval_reward: Reward | None
    """Grades the same responses, and is never trained on."""


def load_task(cfg: DictConfig) -> Task:
    """The user's prompts and reward, else echo for the tiny model and sums for any other."""
    if cfg.task.prompts is None:
        prompts = echo_prompts() if cfg.model.name is None else sum_prompts()
    else:
        prompts = read_prompts(Path(cfg.task.prompts))
    return with_rewards(prompts, cfg)


def with_rewards(prompts: list[Prompt], cfg: DictConfig) -> Task:
    return Task(prompts, _load_reward(cfg), _load_eval_reward(cfg))


def _load_eval_reward(cfg: DictConfig) -> Reward | None:
    if cfg.task.eval_reward is None:
        return None
    function = load_reward_function(cfg.task.eval_reward, "task.eval_reward")
    return Reward(function, if_missing="eval/reward_mean leaves such responses out.")


def _load_reward(cfg: DictConfig) -> Reward:
    if cfg.task.reward is not None:
        return Reward(load_reward_function(cfg.task.reward, "task.reward"))
    if cfg.task.prompts is not None:
        raise InputError("task.prompts needs a reward function: add task.reward=file.py:name")
    return Reward(echo_reward if cfg.model.name is None else sum_reward)


def echo_prompts() -> list[Prompt]:
    return [Prompt({"prompt": f"say {word}", "answer": word}, "echo task") for word in "abcdef"]


def echo_reward(response: str, example: dict[str, Any]) -> dict[str, float]:
    """Mostly for starting with the letter asked for, and the rest for stopping after one word."""
    words = response.split()
    return {"letter": 0.75 * (words[:1] == [example["answer"]]), "stop": 0.25 * (len(words) == 1)}


def sum_prompts() -> list[Prompt]:
    question = "What is {} + {}? Answer briefly."
    return [
        Prompt({"prompt": question.format(a, b), "answer": str(a + b)}, "sums task")
        for a, b in itertools.product(range(10), repeat=2)
    ]


def sum_reward(response: str, example: dict[str, Any]) -> dict[str, float]:
    """Half for ending on the right number, and half for a number in five words or fewer."""
    numbers = re.findall(r"\d+", response)
    return {
        "answer": 0.5 * (numbers[-1:] == [example["answer"]]),
        "brevity": 0.5 * (bool(numbers) and len(response.split()) <= 5),
    }
