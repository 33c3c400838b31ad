"""A run's curves, read once for each version of the run."""

import numpy as np

from torchrl_obs.doctor.rollout_signals import COLUMNS, rollout_signals
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.columns import each_column, metric_steps
from torchrl_obs.run.rollouts.column_cache import ColumnCache
from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.figures import Window

NOTHING = Series(np.empty(0, np.int64), np.empty(0))


def signal_series(run: OpenRun) -> dict[str, Series]:
    """By signal. A run that logged no reward has those of its rollouts, as for the doctor."""

    def read() -> dict[str, Series]:
        logged = dict(each_column(run.run.signals()))
        return logged if "reward_mean" in logged else rollout_series(run) | logged

    return run.cached("signals", read)


def signal_sources(run: OpenRun) -> dict[str, list[str]]:
    return run.cached("signal sources", run.run.signal_sources)


def metric_series(run: OpenRun, name: str) -> Series:
    def read() -> Series:
        return dict(each_column(run.run.metrics([name]))).get(name, NOTHING)

    return run.cached(("metric", name), read)


def rollout_series(run: OpenRun) -> dict[str, Series]:
    """The signals that can be worked out from the rollouts."""
    columns = run.kept("rollout signals", lambda: ColumnCache(run.run, "samples", COLUMNS))
    return run.cached("rollout signals", lambda: rollout_signals(columns.table()))


def step_extent(run: OpenRun) -> Window | None:
    """The first and the last step that has metrics."""

    def read() -> Window | None:
        steps = metric_steps(run.run)
        return (int(steps[0]), int(steps[-1])) if len(steps) else None

    return run.cached("step extent", read)
