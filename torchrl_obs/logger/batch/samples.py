"""Pick a few rollouts for people to read."""

import math
from typing import Any, NamedTuple

import numpy as np
from tensordict import is_tensor_collection

from torchrl_obs.logger.batch.layout import Batch
from torchrl_obs.logger.batch.rollouts import Rollouts
from torchrl_obs.text import printable, shorten

MAX_CHARACTERS = 4000


class Sample(NamedTuple):
    """One rollout, as its last turn shows it. Its text is printable and of bounded length."""

    prompt: str
    response: str
    reward: float | None
    advantage: float | None
    length: float | None

    def heading(self) -> str:
        numbers = {"reward": self.reward, "advantage": self.advantage, "length": self.length}
        known = [f"{name} {value:.4g}" for name, value in numbers.items() if value is not None]
        return ", ".join(known) or "rollout"


def pick_samples(rollouts: Rollouts, count: int) -> list[Sample]:
    """Up to ``count`` rollouts, evenly spaced from the best reward to the worst."""
    reward, advantage = rollouts.values.get("reward"), rollouts.values.get("advantage")
    ranking = np.arange(len(rollouts)) if reward is None else np.argsort(-reward, kind="stable")
    ranks = np.linspace(0, len(rollouts) - 1, min(count, len(rollouts))).round().astype(int)
    samples = []
    for rollout in ranking[ranks]:
        row = rollouts.last_rows[rollout]
        prompt, response = _prompt_and_response(rollout_text(rollouts, rollout))
        if response is not None:
            samples.append(
                Sample(
                    printable(shorten(str(prompt or ""), MAX_CHARACTERS)),
                    printable(shorten(str(response), MAX_CHARACTERS)),
                    _number(reward, rollout),
                    _number(advantage, rollout),
                    _number(rollouts.lengths, row),
                )
            )
    return samples


def rollout_text(rollouts: Rollouts, rollout: int) -> dict[str, Any]:
    """A rollout's ``turns``, or else its ``prompt_text`` and ``completion_text``."""
    batch, keys, row = rollouts.batch, rollouts.keys, rollouts.last_rows[rollout]
    # The history has no template tokens, and padding does not garble it as it does the text.
    history = None if "response_text" in keys.overridden() else batch.item(keys.history, row)
    if history is not None and (turns := _messages(history)):
        return {"turns": turns}
    prompts = (batch.item(key, row) for key in (keys.prompt_text, keys.prompt))
    return {
        "prompt_text": next((prompt for prompt in prompts if isinstance(prompt, str)), None),
        "completion_text": batch.item(keys.response_text, row),
    }


def _messages(history: Any) -> list[Any]:
    """Chat messages, from a list of them or from TorchRL's ``History`` in any container."""
    if isinstance(history, list | tuple):
        return list(history)
    messages = Batch(history)
    names = [name for name in messages.names(()) if name != "is_complete"]
    turns = [{name: messages.item((name,), row) for name in names} for row in range(messages.size)]
    # TorchRL stacks the lists in a message, such as its tool calls.
    return [{k: v.tolist() if is_tensor_collection(v) else v for k, v in t.items()} for t in turns]


def _prompt_and_response(text: dict[str, Any]) -> tuple[Any, Any]:
    if "turns" not in text:
        return text["prompt_text"], text["completion_text"]
    *context, reply = text["turns"]
    return "\n".join(f"{m['role']}: {m.get('content')}" for m in context), reply.get("content")


def _number(values: Any, index: int) -> float | None:
    return None if values is None or math.isnan(values[index]) else float(values[index])
