"""A peak as a short list for people to read, whose sizes add up to it."""

from typing import NamedTuple

from torchrl_obs.profile.memory.records import frames, own_frame
from torchrl_obs.profile.memory.usage import Usage
from torchrl_obs.text import shorten

BEFORE = "from before the capture"
_MAX_CHARACTERS, _MAX_FRAMES = 200, 40


class Part(NamedTuple):
    """``is_rest`` is true for a part that is no single operator's."""

    name: str
    size: float
    blocks: int | None = None
    frame: str = ""
    stack: tuple[str, ...] = ()
    is_rest: bool = True


def parts_of(usage: Usage, count: int) -> list[Part]:
    """The ``count`` largest holders, and then all else."""
    holders = usage.holders()
    older, _, unlisted = usage.parts_of_peak()
    rest = holders[count:]
    others = (
        Part(f"{len(rest):,} more", sum(h.size for h in rest), sum(h.blocks for h in rest)),
        Part(BEFORE, older),
        Part("not in the file", unlisted),
    )
    largest = [
        Part(
            shorten(name, _MAX_CHARACTERS) or "outside any operator",
            size,
            blocks,
            shorten(own_frame(stack), _MAX_CHARACTERS),
            _inner_frames(stack),
            is_rest=False,
        )
        for name, stack, size, blocks in holders[:count]
    ]
    return largest + [part for part in others if part.size >= 1]


def _inner_frames(stack: str) -> tuple[str, ...]:
    listed = frames(stack)
    if len(listed) > _MAX_FRAMES:
        listed[_MAX_FRAMES:] = [f"and {len(listed) - _MAX_FRAMES} outer frames"]
    return tuple(shorten(frame, _MAX_CHARACTERS) for frame in listed)
