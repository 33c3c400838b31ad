"""The numbers in one printed row. Nothing is evaluated."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from torchrl_obs.signals.trl import ALWAYS_DEFINED

# A number, bare or as NumPy and torch print theirs.
_NUMBER = (
    r"(?:np\.\w{1,20}\(|tensor\()?"
    r"([-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|nan|NaN|inf))"
)
_TRL_PAIR = re.compile(r"'([^']*+)': '?(?:" + _NUMBER + r"|None)(?=['),}])")
_TRL_PROGRESS = re.compile(r"'global_step/max_steps': '([0-9]{1,15})/")
# Whatever is printed next may follow the last value, but not more of a number or of a time.
_VERL_VALUE = re.compile(":" + _NUMBER + r"(?![0-9.:/a-z]|,[0-9])")


def trl_metrics(text: str) -> dict[str, float]:
    """TRL prints ``None`` for a NaN, but also for a reward function that no prompt called for.

    >>> trl_metrics("{'loss': '1e-05', 'kl': nan, 'reward': None, 'code': None, 'time': '3m 5s'}")
    {'loss': 1e-05, 'kl': nan, 'reward': nan}
    """
    pairs = _TRL_PAIR.findall(text)
    metrics = {name: float(n or "nan") for name, n in pairs if n or name in ALWAYS_DEFINED}
    if progress := _TRL_PROGRESS.search(text):
        metrics["global_step"] = float(progress[1])
    return metrics


def trl_role(
    metrics: Mapping[str, float], is_whole: bool
) -> Literal["train", "eval", "summary"] | None:
    """``None`` for a dict that the trainer did not print."""
    signs = sum(name in metrics for name in ("loss", "objective/kl", "learning_rate"))
    if signs and (signs > 1 or "epoch" in metrics or (not is_whole and "loss" in metrics)):
        return "train"
    if "train_runtime" in metrics:
        return "summary"
    is_eval = any(name.endswith("_runtime") or name == "eval_loss" for name in metrics)
    return "eval" if is_eval else None


def verl_metrics(text: str) -> dict[str, float]:
    """
    >>> verl_metrics(" - actor/lr:np.float32(0.5) - note:text - val/a:b/mean@1:-0.25 [repeated]")
    {'actor/lr': 0.5, 'val/a:b/mean@1': -0.25}
    """
    parts = text.replace(" - ", ":").split(":")
    names, values = parts[1::2], parts[2::2]
    # The usual row, of bare numbers, needs no pattern.
    if len(names) == text.count(" - ") and all(names) and "_" not in "".join(values):
        with suppress(ValueError):
            return dict(zip(names, map(float, values), strict=True))
    metrics = {}
    for pair in text.split(" - ")[1:]:
        if (value := _VERL_VALUE.search(pair)) and value.start():
            metrics[pair[: value.start()]] = float(value[1])
    return metrics


def are_alike(one: Mapping[str, float], other: Mapping[str, float]) -> bool:
    """Here a NaN equals itself."""
    pairs = zip(one.items(), other.items(), strict=True)
    return len(one) == len(other) and all(
        a == b and (x == y or (math.isnan(x) and math.isnan(y))) for (a, x), (b, y) in pairs
    )
