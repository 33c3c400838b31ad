"""Compare two runs: their configs, their signals and their rewards by prompt."""

from typing import Any

from torchrl_obs.doctor.diff.configs import config_differences
from torchrl_obs.doctor.diff.parting import NotComparableError, compare_signal, least_reward_gap
from torchrl_obs.doctor.diff.prompts import prompt_gaps
from torchrl_obs.doctor.outline import describe_run
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.columns import each_column
from torchrl_obs.run.run import Run

__all__ = ["diff"]


def diff(a: Run, b: Run, prompts: int = 10, trend_points: int = 24) -> dict[str, Any]:
    """What ``torchrl-obs diff --json`` prints. Only steps that both runs reached are compared.

    Args:
        prompts: How many to list.
        trend_points: The length of each signal's outline.
    """
    ours, theirs = dict(each_column(a.signals())), dict(each_column(b.signals()))
    # Where it is present it repeats the KL, and says that this is a sum over the sequence.
    kl_units = {signals.pop("kl_per_sequence", None) is None for signals in (ours, theirs)}
    totals = [signals["reward_mean"] for signals in (ours, theirs) if "reward_mean" in signals]
    least_reward = least_reward_gap(totals)
    compared, not_compared = [], []
    for signal in ours | theirs:
        try:
            if signal == "kl" and len(kl_units) > 1 and signal in ours and signal in theirs:
                raise NotComparableError("One run logs it per token, and the other per sequence.")
            pair = _logged(ours, signal, "B"), _logged(theirs, signal, "A")
            comparison = compare_signal(signal, *pair, trend_points, least_reward)
            compared.append({"signal": signal, **comparison})
        except NotComparableError as error:
            not_compared.append({"signal": signal, "reason": str(error)})
    compared.sort(key=lambda row: (row["parts_at_step"] is None, row["parts_at_step"]))
    return {
        "a": describe_run(a),
        "b": describe_run(b),
        "config": config_differences(a.config, b.config) if a.config and b.config else None,
        "signals": compared,
        "not_compared": not_compared,
        "prompts": prompt_gaps(a, b, prompts),
    }


def _logged(signals: dict[str, Series], signal: str, other: str) -> Series:
    if signal not in signals:
        raise NotComparableError(f"Only {other} logs it.")
    return signals[signal]
