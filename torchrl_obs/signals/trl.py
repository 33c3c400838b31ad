"""TRL averages a metric without its NaNs, and logs ``None`` where all its values were NaN."""

import math
from collections.abc import Mapping
from typing import Any

# Of others, such as the mean of one reward function, None says only that they did not apply.
ALWAYS_DEFINED = ("reward", "kl", "entropy")


def with_nans(logs: Mapping[str, Any]) -> dict[str, Any]:
    """A row of TRL's, with the NaNs that the doctor needs.

    >>> with_nans({"reward": None, "kl": 0.1, "rewards/code/mean": None})
    {'reward': nan, 'kl': 0.1, 'rewards/code/mean': None}
    """
    lost = (name for name in ALWAYS_DEFINED if name in logs and logs[name] is None)
    return {**logs, **dict.fromkeys(lost, math.nan)}
