"""Pick a few rollouts for people to read."""

import math
from typing import Any, NamedTuple

import numpy as np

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
        prompt, response = _texts(rollouts, row)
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


def _texts(rollouts: Rollouts, row: int) -> tuple[Any, Any]:
    batch, keys = rollouts.batch, rollouts.keys
    # The history has no template tokens, and padding does not garble it as it does the text.
    history = None if "response_text" in keys.overridden() else batch.item(keys.history, row)
    if history is not None and len(history):
        *context, (_, response) = [_message(message) for message in history]
        return "\n".join(f"{role}: {content}" for role, content in context), response
    prompt = batch.item(keys.prompt_text, row)
    if prompt is None:
        prompt = batch.item(keys.prompt, row)
    return (prompt if isinstance(prompt, str) else None), batch.item(keys.response_text, row)


def _message(message: Any) -> tuple[Any, Any]:
    if isinstance(message, dict):
        return message["role"], message["content"]
    return message.role, message.content


def _number(values: Any, index: int) -> float | None:
    return None if values is None or math.isnan(values[index]) else float(values[index])
