"""Runs in memory, made of curves that a test bends."""

import numpy as np

from torchrl_obs import HaltPolicy, Recorder
from torchrl_obs.doctor.checks import run_checks
from torchrl_obs.doctor.config import load_config
from torchrl_obs.doctor.live import LiveChecker
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.registry import signatures
from torchrl_obs.recording.metric_frames import Series

STEPS = np.arange(1, 401)
ONSET = 200


def path(*knots):
    """Straight lines through ``step, value, step, value...``."""
    return np.interp(STEPS, knots[::2], knots[1::2])


def turn(before, after, over=20):
    return path(ONSET, before, ONSET + over, after)


def run(seed=0, **changes):
    """A run that learns until step 100, with noise on every curve. ``None`` drops a signal."""
    rng = np.random.default_rng(seed)
    levels = {
        "reward_mean": path(1, 0.2, 100, 0.6),
        "reward_std": 0.45,
        "entropy": path(1, 1.2, 100, 0.7),
        "kl": path(1, 0.0, 100, 0.05),
        "grad_norm": 1.0,
        "response_length": 300.0,
        "truncated_frac": 0.02,
        "zero_variance_group_frac": 0.2,
    } | changes
    return {
        name: Series(STEPS, level * rng.lognormal(0, 0.05, len(STEPS)))
        for name, level in levels.items()
        if level is not None
    }


def exactly(values):
    return Series(STEPS, np.broadcast_to(values, STEPS.shape).astype(float))


def report_on(series, config=None):
    report = run_checks(Observations(series), signatures().values(), load_config(config))
    assert not [check for check in report.not_checked if "failed" in check.reason]
    return report


def faults(series, config=None):
    """The severity of each finding above ``info``."""
    findings = report_on(series, config).findings
    return {f.signature: f.severity for f in findings if f.is_at_least("warning")}


def rows(series):
    by_step = {}
    for name, (steps, values) in series.items():
        for step, value in zip(steps.tolist(), values.tolist(), strict=True):
            by_step.setdefault(step, {})[name] = value
    return sorted(by_step.items())


def watched(series, policy=None):
    checker = LiveChecker(policy or HaltPolicy(), signals={name: name for name in series})
    for step, metrics in rows(series):
        checker.observe(step, metrics)
        if checker.should_halt:
            break
    return checker


def record(run_dir, series, each_step=lambda rec, step: None):
    with Recorder(run_dir) as rec:
        for step, metrics in rows(series):
            rec.log_step(step, **metrics)
            each_step(rec, step)
    return run_dir
