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


def load_task(cfg: DictConfig) -> Task:
    """The user's prompts and reward, else echo for the tiny model and sums for any other."""
    if cfg.task.prompts is None:
        prompts = echo_prompts() if cfg.model.name is None else sum_prompts()
    else:
        prompts = read_prompts(Path(cfg.task.prompts))
    return Task(prompts, load_reward(cfg))


def load_reward(cfg: DictConfig) -> Reward:
    if cfg.task.reward is not None:
        return Reward(load_reward_function(cfg.task.reward))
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
