"""A peak as a short list for people to read, whose sizes add up to it."""

import re
from typing import NamedTuple

from torchrl_obs.profile.memory.records import frames
from torchrl_obs.profile.memory.usage import Holder, Usage
from torchrl_obs.text import shorten

BEFORE = "from before the capture"
_MAX_CHARACTERS, _MAX_FRAMES = 200, 40
_MODULE = re.compile(r"nn\.Module: (\w+)_[0-9]+\b")
_LIBRARY_FRAME = re.compile(r"^<|^nn\.Module: |(^|/)torch(_npu)?/")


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
    holders = _across_layers(usage.holders())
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
            shorten(_origin(stack), _MAX_CHARACTERS),
            _inner_frames(stack),
            is_rest=False,
        )
        for name, stack, size, blocks in holders[:count]
    ]
    return largest + [part for part in others if part.size >= 1]


def _across_layers(holders: list[Holder]) -> list[Holder]:
    """Torch numbers its modules in a stack, which would spread one cause over all layers."""
    merged: dict[tuple[str, str], Holder] = {}
    for name, stack, size, blocks in holders:
        key = name, _MODULE.sub(r"nn.Module: \1", stack)
        others = merged.get(key, Holder(*key, 0, 0))
        merged[key] = Holder(*key, others.size + size, others.blocks + blocks)
    return sorted(merged.values(), key=lambda holder: -holder.size)


def _origin(stack: str) -> str:
    r"""The innermost module, and the innermost frame outside torch, which a user can act on.

    >>> _origin("<built-in linear>;\r\ntorch/nn.py(9): f;\r\nnn.Module: Linear;\r\nm.py(3): f")
    'Linear, m.py(3): f'
    """
    listed = frames(stack)
    modules = [frame.removeprefix("nn.Module: ") for frame in listed if "nn.Module: " in frame]
    own = [frame for frame in listed if not _LIBRARY_FRAME.search(frame)]
    return ", ".join(modules[:1] + own[:1] or listed[:1])


def _inner_frames(stack: str) -> tuple[str, ...]:
    listed = frames(stack)
    if len(listed) > _MAX_FRAMES:
        listed[_MAX_FRAMES:] = [f"and {len(listed) - _MAX_FRAMES} outer frames"]
    return tuple(shorten(frame, _MAX_CHARACTERS) for frame in listed)
