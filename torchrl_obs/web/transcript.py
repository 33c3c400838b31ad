"""A rollout's text as a card shows it: short at first, with what was searched for in view."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torchrl_obs.run.rollouts.columns import spellings
from torchrl_obs.run.rollouts.conversation import conversation
from torchrl_obs.run.strict_json import to_json

_AROUND_MATCH, _LEAST_FOLD = 150, 200
# Fewer characters of what is much the same on every card.
_ENDS_IN_VIEW = {"system": (150, 0), "aside": (150, 0), "prompt": (150, 250)}
_MATCHES_IN_VIEW, _MOST_MARKS = 3, 200
# Of one card's folded text, this much is in the page. The rest is on the rollout's own.
_FOLDED_CHARACTERS, _FOLDED_PER_END = 20_000, 4000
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
    return [
        (label, _outlined(_unwrapped(content) if label == "tool call" else content))
        for label, content in [*conversation(rollout), *metadata]
    ]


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


def transcript(texts: list[tuple[str, str]], sought: str, ends: int | None) -> list[Passage]:
    """The first and the last ``ends`` messages and a few that match, each folded if it is long.

    With ``None`` it is all of the text.
    """
    forms = sorted(spellings(sought), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, forms)), re.IGNORECASE)

    def marks_in(text: str) -> list[tuple[int, int]]:
        found = itertools.islice(pattern.finditer(text), _MOST_MARKS if sought else 0)
        return [match.span() for match in found]

    kept = list(range(len(texts)))
    if ends and len(texts) > 2 * ends + 2:
        hits = (index for index in kept[ends:-ends] if marks_in(texts[index][1]))
        kept[ends:-ends] = itertools.islice(hits, _MATCHES_IN_VIEW)
    room, result = max(_FOLDED_CHARACTERS, _FOLDED_PER_END * (ends or 0)), []
    for before, index in itertools.pairwise([-1, *kept]):
        label, text = texts[index]
        kind, marks, stretches = _KINDS.get(label, "other"), marks_in(text), []
        for start, end, is_folded in _cuts(text, marks, kind) if ends else [(0, len(text), False)]:
            folded = end - start if is_folded else 0
            fits = folded <= room
            room -= folded if fits else 0
            stretches.append(Stretch(_pieces(text, start, end, marks) if fits else [], folded))
        result.append(Passage(label, kind, stretches if text else [], index - before - 1))
    return result


def _cuts(text: str, marks: list[tuple[int, int]], kind: str) -> Iterator[tuple[int, int, bool]]:
    """Each stretch and whether it is folded. Questions and answers are at the ends of a text."""
    shown = [
        (start - _AROUND_MATCH, end + _AROUND_MATCH) for start, end in marks[:_MATCHES_IN_VIEW]
    ]
    head, tail = _ENDS_IN_VIEW.get(kind, (400, 400))
    shown += [(0, head), (len(text) - tail, len(text))]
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


def _unwrapped(call: Any) -> Any:
    """Chat templates wrap a call in ``{"type": "function", "function": ...}``."""
    inner = call.get("function") if isinstance(call, dict) else None
    if not isinstance(inner, dict) or inner.keys() & call.keys():
        return call
    return inner | {key: value for key, value in call.items() if "function" not in (key, value)}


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
