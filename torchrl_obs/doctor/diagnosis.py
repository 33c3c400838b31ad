"""Examine a run as a whole, or replay it."""

import dataclasses
import os
from collections.abc import Callable

from torchrl_obs.doctor.checks import run_checks
from torchrl_obs.doctor.config import ConfigSource, load_config
from torchrl_obs.doctor.context import with_context
from torchrl_obs.doctor.findings import Finding, Report
from torchrl_obs.doctor.halt import HaltPolicy
from torchrl_obs.doctor.live import OPTIM_STEPS, LiveChecker
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.registry import signatures
from torchrl_obs.doctor.rollout_signals import COLUMNS, rollout_signals
from torchrl_obs.run.columns import each_column
from torchrl_obs.run.run import Run

RunSource = Run | str | os.PathLike[str]

_ROWS_AT_ONCE = 500


def diagnose(run: RunSource, config: ConfigSource = None) -> list[Finding]:
    """What went wrong in a run, worst first. :func:`examine` also says what was not checked.

    Args:
        run: A :class:`~torchrl_obs.Run`, or what it opens.
        config: The path of a TOML file of thresholds, or its tables as a dict.
    """
    return examine(run, config).findings


def examine(run: RunSource, config: ConfigSource = None) -> Report:
    """The findings of :func:`diagnose`, with the checks that passed or lacked their data."""
    config, run = load_config(config), _opened(run)
    series = dict(each_column(run.signals()))
    if "reward_mean" not in series:
        series = rollout_signals(run.samples(COLUMNS)) | series
    seen = Observations(series, run)
    return with_context(run_checks(seen, signatures().values(), config), run)


def replay(
    run: RunSource,
    policy: HaltPolicy | None = None,
    config: ConfigSource = None,
    *,
    on_progress: Callable[[int, int], object] | None = None,
) -> Report:
    """The report of :func:`examine`, with where the live checks would have halted the run.

    Args:
        policy: By default that of the config.
        on_progress: Called now and then with the number of steps done, and of all.
    """
    config, run = load_config(config), _opened(run)
    table = run.signals()
    signals = {name: name for name in table.column_names[1:]}
    if OPTIM_STEPS in run.metric_names():
        table = table.join(run.metrics([OPTIM_STEPS]), "step").sort_by("step")
    checker = LiveChecker(policy or config.halt, config, signals=signals)
    for start in range(0, len(table), _ROWS_AT_ONCE):
        for row in table.slice(start, _ROWS_AT_ONCE).to_pylist():
            checker.observe(row.pop("step"), {k: v for k, v in row.items() if v is not None})
        if checker.should_halt:
            break
        if on_progress:
            on_progress(min(start + _ROWS_AT_ONCE, len(table)), len(table))
    report = examine(run, config)
    return dataclasses.replace(report, halt_step=checker.halt_step, halted_by=checker.halted_by)


def _opened(run: RunSource) -> Run:
    return run if isinstance(run, Run) else Run(run)
