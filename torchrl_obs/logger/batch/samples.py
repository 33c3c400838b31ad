"""Pick a few rollouts for people to read."""

import math
from typing import Any, NamedTuple

import numpy as np

from torchrl_obs.logger.batch.table import RolloutTable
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


def spread_by_reward(table: RolloutTable, count: int) -> list[int]:
    """Up to ``count`` of the rollouts with text, evenly spaced from the best to the worst."""
    ranking = np.array(table.with_text(), int)
    if "reward" in table.values:
        ranking = ranking[np.argsort(-table.values["reward"][ranking], kind="stable")]
    ranks = np.linspace(0, len(ranking) - 1, min(count, len(ranking))).round().astype(int)
    return ranking[ranks].tolist()  # type: ignore[no-any-return]


def pick_samples(table: RolloutTable, count: int) -> list[Sample]:
    reward, advantage = table.values.get("reward"), table.values.get("advantage")
    samples = []
    for rollout in spread_by_reward(table, count):
        prompt, response = _prompt_and_response(table.text(rollout))
        if response is not None:
            samples.append(
                Sample(
                    printable(shorten(str(prompt or ""), MAX_CHARACTERS)),
                    printable(shorten(str(response), MAX_CHARACTERS)),
                    _number(reward, rollout),
                    _number(advantage, rollout),
                    _number(table.last_lengths, rollout),
                )
            )
    return samples


def _prompt_and_response(text: dict[str, Any]) -> tuple[Any, Any]:
    if "turns" not in text:
        return text["prompt_text"], text["completion_text"]
    *context, reply = text["turns"]
    return "\n".join(f"{m['role']}: {m.get('content')}" for m in context), reply.get("content")


def _number(values: Any, index: int) -> float | None:
    return None if values is None or math.isnan(values[index]) else float(values[index])
