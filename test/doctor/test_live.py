import math

import numpy as np
import pytest
from doctor.curves import ONSET, path, record, rows, run, turn, watched

from torchrl_obs import HaltPolicy, Recorder
from torchrl_obs.doctor.diagnosis import replay
from torchrl_obs.doctor.history import History
from torchrl_obs.doctor.live import LiveChecker

RUNAWAY = run(kl=turn(0.02, 200))


def test_a_critical_finding_is_given_once_and_halts_only_with_a_policy():
    checker = LiveChecker()
    given = [finding for row in rows(RUNAWAY) for finding in checker.observe(*row)]
    assert [finding.signature for finding in given] == ["kl_blowup"]
    assert not checker.should_halt


def test_patience_delays_the_halt_and_lets_a_spike_pass():
    at_once = watched(RUNAWAY, HaltPolicy(patience=0)).halt_step
    assert watched(RUNAWAY, HaltPolicy(patience=50)).halt_step == at_once + 50
    passing = run(kl=path(ONSET, 0.02, 201, 200, 230, 200, 231, 0.02))
    assert watched(passing, HaltPolicy(patience=0)).should_halt
    assert not watched(passing, HaltPolicy(patience=50)).should_halt


def test_a_policy_chooses_by_severity_confidence_and_name():
    slow = run(step_time=turn(10, 30))
    assert not watched(slow).should_halt
    halted_by = watched(
        slow, HaltPolicy(min_severity="warning", signatures="throughput_rot")
    ).halted_by
    assert halted_by.signature == "throughput_rot"
    assert not watched(RUNAWAY, HaltPolicy(min_confidence=1)).should_halt
    assert not watched(RUNAWAY, HaltPolicy(signatures=["truncation"])).should_halt


@pytest.mark.parametrize(
    "wrong",
    [{"min_severity": "fatal"}, {"min_confidence": 70}, {"patience": -1}, {"signatures": ["kl"]}],
)
def test_a_wrong_policy_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        HaltPolicy(**wrong)


def test_a_replay_halts_where_the_live_run_does_and_ignores_the_future(tmp_path):
    names = {"kl": "actor/kl_loss", "reward_mean": "critic/score/mean"}
    logged = {name: RUNAWAY[signal] for signal, name in names.items()}
    checker = LiveChecker(HaltPolicy())
    for step, metrics in rows(logged):
        for name, value in metrics.items():
            checker.observe(step, {name: value})
    assert ONSET < checker.halt_step < ONSET + 40
    assert replay(record(tmp_path / "whole", logged)).halt_step == checker.halt_step
    recovers = logged | {
        names["kl"]: run(kl=path(ONSET, 0.02, 220, 200, 260, 200, 261, 0.02))["kl"]
    }
    report = replay(record(tmp_path / "recovers", recovers))
    assert report.halt_step == checker.halt_step
    assert not report.is_critical


def test_a_resume_at_a_high_step_is_judged_like_a_fresh_run():
    resumed = {
        name: series._replace(steps=series.steps + 90_000) for name, series in RUNAWAY.items()
    }
    assert watched(resumed).halt_step == watched(RUNAWAY).halt_step + 90_000


def test_checks_go_on_after_the_steps_went_back():
    checker = LiveChecker(HaltPolicy())
    checker.observe(8073, {"reward_mean": 0.2})
    for row in rows(RUNAWAY):
        checker.observe(*row)
    assert ONSET < checker.halt_step < ONSET + 40


def test_values_at_one_step_are_averaged_even_when_late_and_others_are_passed_over():
    history = History({})
    for step, value in [(1, 1.0), (2, 5.0), (1, 2.0), (3, math.nan), (3, 1.0), (4, None), (4, "x")]:
        history.add(step, {"train/kl": value, "epoch": 1.0, 7: 1.0})
    ((signal, (steps, values)),) = history.series().items()
    assert (signal, steps.tolist()) == ("kl", [1, 2, 3])
    np.testing.assert_equal(values, [1.5, 5.0, math.nan])


def test_the_best_metric_takes_over_once_it_is_logged():
    history = History({})
    history.add(1, {"batch/reward_mean": 0.9})
    assert history.series()["reward_mean"].values.tolist() == [0.9]
    history.add(2, {"rollout/reward_mean": 0.3, "batch/reward_mean": 0.9})
    assert history.series()["reward_mean"].values.tolist() == [0.3]


def test_the_history_is_bounded_and_covers_the_whole_run_evenly():
    history = History({})
    for step in range(100_000):
        history.add(step, {"kl": step % 2})
    steps, values = history.series()["kl"]
    assert len(steps) < 500
    assert steps[:10].tolist() == list(range(10))
    assert steps[-200:].tolist() == list(range(99_800, 100_000))
    assert np.diff(steps).max() < 1500
    assert values[16:-250].mean() == pytest.approx(0.5, abs=0.1)


def test_a_slow_decline_is_judged_against_a_baseline_from_long_ago():
    checker = LiveChecker(HaltPolicy())
    reward = np.interp(np.arange(8000), [0, 1000, 2000, 7000], [0.3, 0.8, 0.8, 0.05])
    for step, value in enumerate(reward + np.random.default_rng(0).normal(0, 0.1, len(reward))):
        checker.observe(step, {"reward": value})
    assert checker.halted_by.signature == "reward_collapse"
    assert checker.halted_by.evidence["baseline"] == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("accumulation", [1, 64])
def test_the_micro_batches_of_an_update_count_as_one_step(accumulation, tmp_path):
    def halt_step(bad_updates, run_dir):
        checker = LiveChecker(HaltPolicy())
        with Recorder(run_dir) as recorder:
            for step in range(1, 150 * accumulation):
                is_bad = 100 < -(-step // accumulation) <= 100 + bad_updates
                metrics = {
                    "training/optim_steps": step // accumulation,
                    "kl": 50 if is_bad else 0.02,
                }
                checker.observe(step, metrics)
                recorder.log_step(step, **metrics)
        assert replay(run_dir).halt_step == checker.halt_step
        return checker.halt_step

    assert halt_step(12, tmp_path / "passes") is None
    assert 115 <= halt_step(100, tmp_path / "stays") / accumulation <= 135
