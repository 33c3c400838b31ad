"""The tutorial's rewards, for the prompts in ``sums.jsonl``."""

import re


def generous(response: str, example: dict[str, str]) -> dict[str, float]:
    """For the right number anywhere, and a little for each word, so that it shows its working."""
    return {
        "answer": float(example["answer"] in re.findall(r"\d+", response)),
        "working": 0.1 * len(response.split()),
    }


def wanted(response: str, example: dict[str, str]) -> float:
    """What the prompt asks for: the right answer, in twelve words or fewer."""
    return float(_ends_on_the_answer(response, example) and len(response.split()) <= 12)


def mended(response: str, example: dict[str, str]) -> dict[str, float]:
    """Only the last number counts, and each word costs a little."""
    return {
        "answer": float(_ends_on_the_answer(response, example)),
        "length": -0.01 * len(response.split()),
    }


def _ends_on_the_answer(response: str, example: dict[str, str]) -> bool:
    return re.findall(r"\d+", response)[-1:] == [example["answer"]]
