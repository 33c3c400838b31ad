"""A rollout's text as a card shows it: short at first, with what was searched for in view."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torchrl_obs.run.conversation import conversation
from torchrl_obs.run.rollout_columns import spellings
from torchrl_obs.run.strict_json import to_json

_END_CHARACTERS, _AROUND_MATCH, _LEAST_FOLD = 400, 150, 200
_MATCHES_IN_VIEW, _MOST_MARKS = 3, 200
_END_PASSAGES = 5
# Of one card's folded text, this much is in the page. The rest is on the rollout's own.
_FOLDED_CHARACTERS = 20_000
_KINDS = {
    **dict.fromkeys(("prompt", "user"), "prompt"),
    **dict.fromkeys(("completion", "assistant"), "reply"),
    **dict.fromkeys(("tool call", "tool"), "tool"),
    **dict.fromkeys(("details", "metadata"), "aside"),
    **{kind: kind for kind in ("system", "thinking")},
}


class Stretch(NamedTuple):
    """Part of a passage.

    Attributes:
        pieces: Plain text and a match in turn. It is empty if the page has no room for them.
        folded: How many characters it has, if it is hidden at first.
    """

    pieces: list[str]
    folded: int = 0


@dataclasses.dataclass
class Passage:
    """One message. ``skipped`` counts those just before it that the card leaves out."""

    label: str
    kind: str
    stretches: list[Stretch]
    skipped: int = 0


def passages(rollout: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The label and the text of each message, and then of the metadata."""
    metadata = [("metadata", rollout["metadata"])] if rollout.get("metadata") else []
    return [(label, _outlined(content)) for label, content in [*conversation(rollout), *metadata]]


def shared_opening(rollouts: Sequence[Mapping[str, Any]]) -> list[tuple[str, str]]:
    """The system message and the prompt, as far as all the rollouts that have text agree."""
    texts = [passages(rollout) for rollout in rollouts if any(conversation(rollout))]
    return [
        alike[0]
        for alike in itertools.takewhile(
            lambda alike: len(set(alike)) == 1 and _KINDS.get(alike[0][0]) in ("system", "prompt"),
            zip(*texts, strict=False),
        )
    ]


def transcript(texts: list[tuple[str, str]], sought: str = "", full: bool = False) -> list[Passage]:
    """Unless ``full``, its size is bounded, whatever the size of the text."""
    forms = sorted(spellings(sought), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, forms)) if sought else r"\A(?!)", re.IGNORECASE)
    kept = list(range(len(texts)))
    if not full and len(texts) > 2 * _END_PASSAGES + 2:
        middle = kept[_END_PASSAGES:-_END_PASSAGES] if sought else []
        hits = itertools.islice(
            (n for n in middle if pattern.search(texts[n][1])), _MATCHES_IN_VIEW
        )
        kept[_END_PASSAGES:-_END_PASSAGES] = hits
    room, result = _FOLDED_CHARACTERS, []
    for before, index in itertools.pairwise([-1, *kept]):
        label, text = texts[index]
        kind, stretches = _KINDS.get(label, "other"), []
        marks = (
            [m.span() for m in itertools.islice(pattern.finditer(text), _MOST_MARKS)]
            if sought
            else []
        )
        for start, end, is_folded in [(0, len(text), False)] if full else _cuts(text, marks, kind):
            folded = end - start if is_folded else 0
            fits = folded <= room
            room -= folded if fits else 0
            stretches.append(Stretch(_pieces(text, start, end, marks) if fits else [], folded))
        result.append(Passage(label, kind, stretches, index - before - 1))
    return result


def _cuts(text: str, marks: list[tuple[int, int]], kind: str) -> Iterator[tuple[int, int, bool]]:
    """Each stretch and whether it is folded. Questions and answers are at the ends of a text."""
    shown = [
        (start - _AROUND_MATCH, end + _AROUND_MATCH) for start, end in marks[:_MATCHES_IN_VIEW]
    ]
    if kind in ("system", "aside"):  # These are much the same on every card.
        shown += [(0, _AROUND_MATCH), (len(text), len(text))]
    else:
        shown += [(0, _END_CHARACTERS), (len(text) - _END_CHARACTERS, len(text))]
    done = reach = 0
    for start, end in sorted(shown):
        if start - reach >= _LEAST_FOLD:
            low, high = _after_a_space(text, reach), _after_a_space(text, start)
            yield from [(done, low, False), (low, high, True)]
            done = high
        reach = max(reach, end)
    if done < len(text):
        yield done, len(text), False


def _after_a_space(text: str, at: int) -> int:
    """A place to cut, at or shortly before ``at``."""
    if at == len(text):
        return at
    breaks = (text.rfind(space, max(0, at - 60), at) + 1 for space in "\n ")
    return next(filter(None, breaks), at)


def _pieces(text: str, start: int, end: int, marks: list[tuple[int, int]]) -> list[str]:
    inside = [
        (max(low, start), min(high, end)) for low, high in marks if low < end and high > start
    ]
    ends = [start, *itertools.chain.from_iterable(inside), end]
    return [text[low:high] for low, high in itertools.pairwise(ends)]


def _outlined(value: Any, indent: str = "") -> str:
    r"""JSON with a line for each key, and its strings as they are, so that code can be read.

    >>> print(_outlined({"name": "run", "arguments": {"code": "a = 1\nb = 2", "lines": [1, 2]}}))
    name: run
    arguments:
      code:
        a = 1
        b = 2
      lines: [1, 2]
    """
    if isinstance(value, str):
        return indent + value.replace("\n", "\n" + indent)
    if not isinstance(value, dict) or not value:
        return indent + to_json(value)
    lines = []
    for key, item in value.items():
        is_block = (isinstance(item, dict) and item) or (isinstance(item, str) and "\n" in item)
        rest = "\n" + _outlined(item, indent + "  ") if is_block else " " + _outlined(item)
        lines.append(f"{indent}{key}:{rest}")
    return "\n".join(lines)
