"""Examine a run as a whole, or replay it."""

import dataclasses
import os
from collections.abc import Callable

from torchrl_obs.doctor.checks import run_checks
from torchrl_obs.doctor.config import Config, ConfigSource, load_config
from torchrl_obs.doctor.context import with_context
from torchrl_obs.doctor.findings import Finding, Report
from torchrl_obs.doctor.halt import HaltPolicy
from torchrl_obs.doctor.live import OPTIM_STEPS, LiveChecker
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.registry import signatures
from torchrl_obs.doctor.rollout_signals import COLUMNS, rollout_signals
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.columns import each_column
from torchrl_obs.run.run import Run
from torchrl_obs.run.storage.merge import to_table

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
    return _examine(run, _signals(run), config)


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
    policy, series = policy or config.halt, _signals(run)
    table = to_table(series)
    if OPTIM_STEPS in run.metric_names():
        table = table.join(run.metrics([OPTIM_STEPS]), "step").sort_by("step")
    checker = LiveChecker(policy, config, signals={name: name for name in series})
    for start in range(0, len(table), _ROWS_AT_ONCE):
        for row in table.slice(start, _ROWS_AT_ONCE).to_pylist():
            checker.observe(row.pop("step"), {k: v for k, v in row.items() if v is not None})
        if checker.should_halt:
            break
        if on_progress:
            on_progress(min(start + _ROWS_AT_ONCE, len(table)), len(table))
    report = _examine(run, series, config)
    if checker.should_halt:
        return dataclasses.replace(report, halt_step=checker.halt_step, halted_by=checker.halted_by)
    critical = [finding for finding in report.findings if finding.severity == "critical"]
    reasons = {f.signature: _why_not_halted(f, policy, series, config) for f in critical}
    return dataclasses.replace(report, not_halted=reasons)


def _signals(run: Run) -> dict[str, Series]:
    series = dict(each_column(run.signals()))
    return series if "reward_mean" in series else rollout_signals(run.samples(COLUMNS)) | series


def _examine(run: Run, series: dict[str, Series], config: Config) -> Report:
    return with_context(run_checks(Observations(series, run), signatures().values(), config), run)


def _why_not_halted(
    finding: Finding, policy: HaltPolicy, series: dict[str, Series], config: Config
) -> str:
    if policy.signatures is not None and finding.signature not in policy.signatures:
        return "It is not among the policy's signatures."
    if finding.confidence < policy.min_confidence:
        return f"It is {finding.confidence:.0%} sure, and a halt takes {policy.min_confidence:.0%}."
    by_curves = run_checks(Observations(series), [signatures()[finding.signature]], config)
    if not by_curves.is_critical:
        return "It takes single rollouts or the clock to see, and live checks have only curves."
    return f"Live checks had not found it for {policy.patience:,} steps in a row by the run's end."


def _opened(run: RunSource) -> Run:
    return run if isinstance(run, Run) else Run(run)
