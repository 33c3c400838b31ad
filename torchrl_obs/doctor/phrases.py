"""The phrases that responses took up."""

import math
import random
from collections import Counter
from collections.abc import Sequence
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
    had, have = _texts_with_each(before), _texts_with_each(after)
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


def _texts_with_each(texts: Sequence[str]) -> Counter[Words]:
    counts: Counter[Words] = Counter()
    for text in texts:
        head = text[:_CHARACTERS_AT_EACH_END].split()[:_WORDS_AT_EACH_END]
        tail = text[-_CHARACTERS_AT_EACH_END:].split()[-_WORDS_AT_EACH_END:]
        phrases: set[Words] = set()
        for words in (head, tail):
            for size in range(1, _LONGEST + 1):
                phrases.update(zip(*(words[shift:] for shift in range(size)), strict=False))
        counts.update(phrases)
    return counts


def _overlap(words: Words, other: Words) -> bool:
    return 2 * len(set(words) & set(other)) >= min(len(set(words)), len(set(other)))
