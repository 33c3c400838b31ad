"""Sampling responses and rewarding them. Rollouts stay on the CPU."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase
from torchrl.envs.llm import ChatEnv
from torchrl.envs.transforms import InitTracker, StepCounter, Transform
from torchrl.modules.llm import TransformersWrapper

from post_training.config import round_size
from post_training.errors import RunError
from post_training.policy import Policy
from post_training.prompts import shuffled_forever
from post_training.rewards import Reward
from post_training.scoring import (
    REF_LOG_PROBS,
    RESPONSE_MASK,
    SAMPLING_LOG_PROBS,
    TOKENS,
    add_log_probs,
    make_scorer,
)
from post_training.tasks import Task

# Prompts reach the env already in the model's own chat template. Left to itself, TorchRL
# would swap that for a template that it guesses from the model's name.
VERBATIM_TEMPLATE = "{{ messages[0].content }}"


@dataclass(frozen=True)
class PromptLoader:
    """Prompts without end. Each draw starts a group, even if its text was drawn before."""

    texts: list[str]
    seed: int
    first_group: int
    groups_per_round: int
    turn: int = 0
    """Collectors take the rounds in turn. This one takes every ``turns``-th, from this on."""
    turns: int = 1

    def __iter__(self) -> Iterator[TensorDictBase]:
        order = shuffled_forever(len(self.texts), self.seed, self.first_group)
        for drawn, index in enumerate(order):
            if drawn // self.groups_per_round % self.turns == self.turn:
                group_id = self.first_group + drawn
                yield TensorDict(query=self.texts[index], prompt_index=index, group_id=group_id)


class Generate(TensorDictModuleBase):
    """Adds a response to each prompt, as tokens, text and a chat, and the mask that marks it."""

    in_keys = [("text", "prompt")]  # noqa: RUF012
    out_keys = ["tokens", "masks", "text", "messages"]  # noqa: RUF012

    def __init__(self, policy: Policy, task: Task, max_new_tokens: int) -> None:
        super().__init__()
        self.task = task
        self.wrapper = TransformersWrapper(
            policy.model,
            tokenizer=policy.tokenizer,
            input_mode="tokens",
            generate_kwargs={"max_new_tokens": max_new_tokens},
            return_log_probs=False,
        )

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        tokenizer, texts = self.wrapper.tokenizer, list(batch["text", "prompt"])
        prompts = tokenizer(
            texts, add_special_tokens=False, padding=True, padding_side="left", return_tensors="pt"
        )["input_ids"]
        inputs = TensorDict(
            {("tokens", "prompt"): prompts.to(self.wrapper.model.device)}, len(texts)
        )
        responses = self._sample(inputs.to_lazystack(0)).get(("tokens", "response"), as_list=True)
        for row, text, prompt, response in zip(batch, texts, prompts, responses, strict=True):
            prompt, response = prompt[prompt != tokenizer.pad_token_id], response.cpu()
            row["tokens"] = {"prompt": prompt, "response": response}
            row[TOKENS] = full = torch.cat([prompt, response])
            row[RESPONSE_MASK] = torch.arange(len(full)) >= len(prompt)
            row["text", "response"] = reply = tokenizer.decode(response, skip_special_tokens=True)
            row["text", "full"] = text + reply
            chat = self.task.prompts[row["prompt_index"]].messages
            row.set_non_tensor("messages", (*chat, {"role": "assistant", "content": reply}))
        return batch

    def _sample(self, prompts: TensorDictBase) -> TensorDictBase:
        try:
            return self.wrapper(prompts)
        except RuntimeError as error:
            if "probability tensor contains" not in str(error):
                raise
            raise RunError(
                "the model has diverged, and its probabilities are NaN; "
                "go back to an earlier checkpoint with a lower train.lr"
            ) from error


def grade(
    rollouts: TensorDictBase, task: Task, reward: Reward
) -> list[tuple[float, dict[str, float]]]:
    return [
        reward(row["text", "response"], task.prompts[row["prompt_index"]])
        for row in rollouts.unbind(0)
    ]


class RewardResponses(Transform):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def _step(self, batch: TensorDictBase, next_batch: TensorDictBase) -> TensorDictBase:
        scores = grade(batch, self.task, self.task.reward)
        next_batch["reward"] = _column([total for total, _ in scores])
        for name in sorted({name for _, components in scores for name in components}):
            values = [components.get(name, math.nan) for _, components in scores]
            next_batch["reward_components", name] = _column(values)
        return next_batch

    def transform_reward_spec(self, spec: Composite) -> Composite:
        return Composite(reward=Unbounded((*spec.shape, 1, 1)), shape=spec.shape)


def _column(values: list[float]) -> torch.Tensor:
    return torch.tensor(values).view(-1, 1, 1)


def make_env(cfg: DictConfig, task: Task, tokenizer: Any, prompts: PromptLoader) -> EnvBase:
    """An env whose every step is a round: a flat batch, group after group."""
    env = ChatEnv.from_dataloader(
        prompts,
        batch_size=(round_size(cfg),),
        repeats=cfg.rollout.group_size,
        input_mode="text",  # In "tokens" mode it cannot step responses of different lengths.
        tokenizer=tokenizer,
        template_kwargs={"chat_template": VERBATIM_TEMPLATE},
    )
    env.append_transform(InitTracker())  # The collector warns without it.
    env.append_transform(StepCounter(max_steps=1))
    env.append_transform(RewardResponses(task))
    return env


def score(rollouts: TensorDictBase, policy: Policy, micro_batch_size: int) -> None:
    """Add the log-probs under the weights that sampled, and under the reference if there is one."""
    for key, model in (SAMPLING_LOG_PROBS, policy.model), (REF_LOG_PROBS, policy.reference):
        if model is not None:
            scorer = make_scorer(model, policy.tokenizer)
            for chunk in rollouts.split(micro_batch_size):
                add_log_probs(chunk, key, scorer)
