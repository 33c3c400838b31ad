"""What the parts of a reward pay for, going by their names."""

import re
from typing import Literal

from torchrl_obs.signals import COMPONENT_PREFIX

Purpose = Literal["format", "task", "other"]

_TOTAL = re.compile(r"total|overall|combined", re.I)
_FORMAT = re.compile(r"format|xml|(?<![a-z])tags?(?![a-z])|structur|template|schema|style", re.I)
_TASK = re.compile(r"correct|(?<![a-z])acc|answer|task|success|exact|equation|solv|outcome", re.I)


def purpose(signal: str) -> Purpose | None:
    """``None`` for a signal that is no part of the reward.

    >>> [purpose(f"reward/{name}") for name in ("answer_tags", "accuracy", "brevity", "total")]
    ['format', 'task', 'other', None]
    """
    if not signal.startswith(COMPONENT_PREFIX) or _TOTAL.search(signal):
        return None
    return "format" if _FORMAT.search(signal) else "task" if _TASK.search(signal) else "other"
