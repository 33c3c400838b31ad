"""Signals from the rollouts themselves, for a run that logged no curves of them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchrl_obs.recording.metric_frames import Series

COLUMNS = ("group_id", "prompt_id", "reward_total", "completion_len", "truncated")
_SOURCES = {
    "reward_mean": "reward_total_mean",
    "reward_std": "reward_total_stddev",
    "response_length": "completion_len_mean",
    "truncated_frac": "truncated_mean",
}


def rollout_signals(rollouts: pa.Table) -> dict[str, Series]:
    """The mean reward and its spread, the length, the truncation and the all-equal groups."""
    if not len(rollouts):
        return {}
    means = [(name, "mean") for name in ("reward_total", "completion_len", "truncated")]
    spread = ("reward_total", "stddev", pc.VarianceOptions(ddof=1))
    by_step = rollouts.group_by("step").aggregate([*means, spread])
    found = {signal: _series(by_step, column) for signal, column in _SOURCES.items()}

    extent = [("reward_total", how) for how in ("min", "max", "count")]
    labels = pc.coalesce(rollouts["group_id"], rollouts["prompt_id"])
    groups = rollouts.append_column("group", labels).group_by(["step", "group"]).aggregate(extent)
    groups = groups.filter(pc.field("group").is_valid() & (pc.field("reward_total_count") > 1))
    is_equal = pc.equal(groups["reward_total_min"], groups["reward_total_max"])
    shares = groups.append_column("equal", is_equal).group_by("step").aggregate([("equal", "mean")])
    found["zero_variance_group_frac"] = _series(shares, "equal_mean")
    return {signal: series for signal, series in found.items() if len(series.steps)}


def _series(table: pa.Table, column: str) -> Series:
    rows = table.select(["step", column]).drop_null().sort_by("step")
    return Series(rows["step"].to_numpy(), rows[column].to_numpy().astype(np.float64))
