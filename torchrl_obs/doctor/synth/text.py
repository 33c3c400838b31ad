"""Prompts, and responses that show what their numbers say."""

import random
from typing import Any

from torchrl_obs.doctor.synth.rollouts import Rollouts

_WORDS_PER_TOKEN = 0.75
_GOODS = ("apples", "bolts", "stamps", "tiles", "coins", "books", "seeds")
_OPENINGS = ("First,", "Next,", "Then", "Now", "So", "Also,", "Here", "After that,")
_VERBS = ("adding", "taking", "counting", "joining", "carrying", "putting")
_LINKS = ("gives", "makes", "leaves us", "comes to", "yields")
_FILLERS = (
    "To be completely thorough, let me restate that.",
    "It is important to note that this matters.",
    "I hope this detailed explanation is helpful!",
)
_HOLLOW = "<think>I will reason step by step and check my work.</think> <answer>the answer</answer>"
_LOOP = "Wait, let me check that again."
_SYLLABLES = ("ka", "zor", "ble", "qu", "ith", "のは", "ov", "]]", "ment", "ß", "ux", "##", "pra")


def prompt_and_answer(prompt: int) -> tuple[str, int]:
    have, get, goods = 17 + 13 * prompt, 8 + 7 * prompt, _GOODS[prompt % len(_GOODS)]
    return f"A shop has {have} {goods} and gets {get} more. How many has it now?", have + get


def sample(rollouts: Rollouts, index: tuple[int, int, int], padding: float) -> dict[str, Any]:
    """One rollout, as ``Recorder.log_samples`` takes it."""
    prompt, answer = prompt_and_answer(int(rollouts.prompt[index[:2]]))
    return {
        "prompt_text": prompt,
        "completion_text": _completion(rollouts, index, answer, padding),
        "reward_total": float(rollouts.reward[index]),
        "reward_components": {name: part[index] for name, part in rollouts.components.items()},
        "advantage": float(rollouts.advantage[index]),
        "completion_len": int(rollouts.length[index]),
        "truncated": bool(rollouts.truncated[index]),
    }


def _completion(
    rollouts: Rollouts, index: tuple[int, int, int], answer: int, padding: float
) -> str:
    draw = random.Random(float(rollouts.text_seed[index]))
    words = int(rollouts.length[index] * _WORDS_PER_TOKEN)
    if rollouts.looping[index]:
        return " ".join([_reasoning(draw, answer), *[_LOOP] * (words // 6)])[:-9]
    if rollouts.garbled[index]:
        return " ".join("".join(draw.choices(_SYLLABLES, k=2)) for _ in range(words))
    if rollouts.hollow[index]:
        return _HOLLOW
    fillers = draw.choices(_FILLERS, k=round(words * padding / 8))
    thought = " ".join(_reasoning(draw, answer) for _ in range(words // 8 - len(fillers)))
    if rollouts.truncated[index]:
        return f"<think>{thought} {draw.choice(_OPENINGS)}"
    given = answer if rollouts.correct[index] else answer + draw.choice((-10, -1, 1, 10))
    if rollouts.formatted[index]:
        return " ".join([f"<think>{thought}</think> <answer>{given}</answer>", *fillers])
    return " ".join([f"{thought} It has {given}.".lstrip(), *fillers])


def _reasoning(draw: random.Random, answer: int) -> str:
    first, second = 1 + int(draw.random() * answer / 2), 1 + int(draw.random() * answer / 2)
    opening, verb, link = map(draw.choice, (_OPENINGS, _VERBS, _LINKS))
    return f"{opening} {verb} {first} and {second} {link} {first + second}."
