"""The phrases that responses took up."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

_LONGEST = 5
_MOST_TEXTS, _FEWEST_TEXTS = 200, 8
_WORDS_AT_EACH_END, _CHARACTERS_AT_EACH_END = 60, 1000
_LEAST_GAIN, _SIGMAS = 0.25, 4.5

Words = tuple[str, ...]


def risen_phrases(
    before: Sequence[str], after: Sequence[str], limit: int = 5
) -> list[dict[str, Any]]:
    """Phrases that far more of the texts ``after`` have, the steepest first.

    >>> before = [f"It is {n}." for n in range(30)]
    >>> risen_phrases(before, [f"{text} I hope that helps!" for text in before])
    [{'phrase': 'I hope that helps!', 'before': 0.0, 'after': 1.0}]
    """
    sample = random.Random(0).sample
    before, after = (sample(texts, min(len(texts), _MOST_TEXTS)) for texts in (before, after))
    if min(len(before), len(after)) < _FEWEST_TEXTS:
        return []
    had, have = _common_phrases(list(map(_ends, before)), list(map(_ends, after)))
    gains = {}
    for words, count in have.items():
        if (gain := count / len(after) - had[words] / len(before)) >= _LEAST_GAIN:
            pooled = (count + had[words]) / (len(before) + len(after))
            error = math.sqrt(pooled * (1 - pooled) * (1 / len(before) + 1 / len(after)))
            if gain >= _SIGMAS * error:
                gains[words] = gain
    chosen: list[Words] = []
    # Among about equal gains the longest says most, and its fragments say nothing new.
    for words in sorted(gains, key=lambda words: (-round(gains[words], 1), -len(words), words)):
        if len(chosen) < limit and not any(_overlap(words, other) for other in chosen):
            chosen.append(words)
    return [
        {"phrase": " ".join(w), "before": had[w] / len(before), "after": have[w] / len(after)}
        for w in chosen
    ]


def _ends(text: str) -> set[Words]:
    head = text[:_CHARACTERS_AT_EACH_END].split()[:_WORDS_AT_EACH_END]
    tail = text[-_CHARACTERS_AT_EACH_END:].split()[-_WORDS_AT_EACH_END:]
    return {tuple(head), tuple(tail)}


def _common_phrases(
    before: list[set[Words]], after: list[set[Words]]
) -> tuple[Counter[Words], Counter[Words]]:
    """How many texts of each side have a phrase, for those that ``after`` has often enough."""
    had, have = Counter[Words](), Counter[Words]()
    for size in range(1, _LONGEST + 1):
        counts = Counter(chain.from_iterable(_phrases(ends, size) for ends in after))
        common = {words: n for words, n in counts.items() if n >= _LEAST_GAIN * len(after)}
        if not common:
            break  # A longer phrase is rarer still.
        have.update(common)
        had.update(chain.from_iterable(common.keys() & _phrases(ends, size) for ends in before))
    return had, have


def _phrases(ends: set[Words], size: int) -> set[Words]:
    shifted = (zip(*(words[shift:] for shift in range(size)), strict=False) for words in ends)
    return set(chain.from_iterable(shifted))


def _overlap(words: Words, other: Words) -> bool:
    return 2 * len(set(words) & set(other)) >= min(len(set(words)), len(set(other)))
