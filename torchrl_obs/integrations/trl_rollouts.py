"""The rollouts of TRL's GRPO and RLOO trainers. All use of TRL's private names is here."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torchrl_obs.guard import Guard
from torchrl_obs.recording.recorder import Recorder

_SITE = "the rollouts"
_CURE = "This trainer or TRL version does not show them. Its scalars are still recorded."


class _Scoring(NamedTuple):
    """What only the call that scores a batch shows."""

    rewards: Any  # [rollouts of all processes, reward functions]
    local_token_ids: Sequence[Sequence[int]]
    extra_columns: list[str]


class RolloutTap:
    """Records each training batch as soon as it is scored, before a step on it can fail.

    TRL has no callback for that, and by the time it logs, an evaluation or a later batch may have
    overwritten ``_logs``. So this wraps two methods of the one trainer. It runs no collective.
    """

    def __init__(self, trainer: Any, guard: Guard) -> None:
        self._trainer = trainer
        self._guard = guard
        self.send_to(None)
        names = (cls.__name__ for cls in type(trainer).__mro__)
        self._expected = any("GRPO" in name or "RLOO" in name for name in names)
        if self._expected:
            self._after("_calculate_rewards", self._note_scoring)
            self._after("_generate_and_score_completions", self._record)

    def send_to(self, recorder: Recorder | None) -> None:
        """Start on a new training."""
        self._recorder = recorder
        self._scoring: _Scoring | None = None
        self._step: int | None = None
        self._groups_in_step = 0

    def warn_if_silent(self) -> None:
        """Call it once a step has been taken, and so a batch generated."""
        if self._expected and self._recorder and self._step is None:
            self._guard.fail(_SITE, f"Could not log {_SITE}. {_CURE}")

    def _after(self, name: str, listener: Callable[..., None]) -> None:
        method = getattr(self._trainer, name, None)
        if method is None:
            return

        @functools.wraps(method)
        def tapped(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            with self._guard(_SITE, _CURE):
                if self._recorder and self._trainer.model.training:
                    listener(result, *args, **kwargs)
            return result

        setattr(self._trainer, name, tapped)

    def _note_scoring(
        self, rewards: Any, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> None:
        # A column that this batch did not log still holds an older batch's values in _logs.
        columns = list(getattr(self._trainer, "_pending_extra_logs", ()))
        self._scoring = _Scoring(rewards, completion_ids_list, columns)

    def _record(self, *args: Any, **kwargs: Any) -> None:
        scoring, self._scoring = self._scoring, None
        if scoring is None or self._recorder is None:
            return
        # TRL logs a batch's reward at the first optimizer step that trains on it.
        step = self._trainer.state.global_step + 1
        first_group = self._groups_in_step if step == self._step else 0
        samples = _samples(self._trainer, scoring, first_group)
        self._recorder.log_samples(step, samples)
        self._step, self._groups_in_step = step, samples[-1]["group_id"] + 1


def _samples(trainer: Any, scoring: _Scoring, first_group: int) -> list[dict[str, Any]]:
    logs, rewards = trainer._logs, scoring.rewards.tolist()
    names, weights = _distinct(trainer.reward_func_names), trainer.reward_weights.tolist()

    def latest(column: Any) -> list[Any]:
        return list(column)[-len(rewards) :]

    columns = (latest(logs[name]) for name in ("prompt", "completion", "advantages"))
    samples = [
        {
            **_text(prompt, completion),
            **_reward(names, weights, parts),
            "advantage": advantage,
            "group_id": first_group + index // trainer.num_generations,
            "policy_version": trainer.state.global_step,
            "metadata": {},
        }
        for index, (parts, prompt, completion, advantage) in enumerate(
            zip(rewards, *columns, strict=True)
        )
    ]
    for name in scoring.extra_columns:
        for sample, value in zip(samples, latest(logs["extra"][name]), strict=False):
            sample["metadata"][name] = value
    # The first process's rollouts come first. TRL does not gather the others' tokens.
    end_tokens = _end_tokens(trainer)
    for sample, token_ids in zip(samples, scoring.local_token_ids, strict=False):
        sample["completion_len"] = len(token_ids)
        if end_tokens and len(token_ids):
            sample["truncated"] = token_ids[-1] not in end_tokens
    return samples


def _end_tokens(trainer: Any) -> list[int]:
    """Those of TRL's own ``completions/clipped_ratio``."""
    end_tokens = getattr(trainer, "eos_token_ids", None)
    return [*end_tokens, trainer._tokenizer.pad_token_id] if end_tokens else []


def _reward(names: list[str], weights: list[float], parts: list[float]) -> dict[str, Any]:
    """A function that does not apply to a rollout returns ``None``, which TRL holds as NaN."""
    given = [row for row in zip(names, weights, parts, strict=True) if not math.isnan(row[2])]
    return {
        "reward_components": {name: part for name, _, part in given},
        "reward_total": sum(weight * part for _, weight, part in given) if given else math.nan,
    }


def _text(prompt: Any, completion: Any) -> dict[str, Any]:
    if not isinstance(prompt, list) or not isinstance(completion, list):
        return {"prompt_text": prompt, "completion_text": completion}
    prompt, completion = list(map(_readable, prompt)), list(map(_readable, completion))
    # Earlier user turns are examples, which every prompt may share.
    questions = [turn.get("content") for turn in prompt if turn.get("role") == "user"]
    return {"turns": [*prompt, *completion], "prompt_text": questions[-1] if questions else None}


def _readable(turn: dict[str, Any]) -> dict[str, Any]:
    """For a model that takes images, TRL makes each turn a list of parts, with the images in it."""
    parts = turn.get("content")
    if not isinstance(parts, list):
        return turn
    texts = (part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in parts)
    return {**turn, "content": "\n".join(texts)}


def _distinct(names: Sequence[str]) -> list[str]:
    """TRL names a function by ``__name__``, which closures and lambdas share.

    >>> _distinct(["<lambda>", "format", "<lambda>"])
    ['<lambda>', 'format', '<lambda>_2']
    """
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return distinct
