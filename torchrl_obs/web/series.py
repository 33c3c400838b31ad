"""A run's curves, read once for each version of the run."""

import numpy as np

from torchrl_obs.doctor.rollout_signals import rollout_signals
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.columns import each_column
from torchrl_obs.web.catalog import OpenRun

NOTHING = Series(np.empty(0, np.int64), np.empty(0))


def signal_series(run: OpenRun) -> dict[str, Series]:
    """By signal. A run that logged no reward has those of its rollouts, as for the doctor."""

    def read() -> dict[str, Series]:
        logged = dict(each_column(run.run.signals()))
        return logged if "reward_mean" in logged else rollout_signals(run.run) | logged

    return run.cached("signals", read)


def metric_series(run: OpenRun, name: str) -> Series:
    def read() -> Series:
        return dict(each_column(run.run.metrics([name]))).get(name, NOTHING)

    return run.cached(("metric", name), read)
