"""The doctor's live checks, in the logger."""

import math

import pytest
from batches import Spy

from torchrl_obs import HaltPolicy, PostTrainingLogger, Run
from torchrl_obs.doctor.live import LiveChecker


def train(obs, nan_steps):
    """The step at which the loop stopped."""
    for step in range(1, 301):
        obs.log_training_step(0.5, step, grad_norm=math.nan if step in nan_steps else 1.0)
        if obs.should_halt:
            break
    return step


def test_a_lost_run_is_halted(tmp_path, warned):
    with PostTrainingLogger(spy := Spy(), run_dir=tmp_path, halt=True) as obs:
        step = train(obs, range(100, 301))
        obs.log_event("checkpoint")
    assert 100 < step < 140
    assert (obs.halted_by.signature, obs.halted_by.onset_step) == ("grad_pathology", 100)
    run = Run(tmp_path)
    assert (run.status, run.events()["kind"].to_pylist()) == ("halted", ["auto_halt", "checkpoint"])
    assert spy.texts[0] == ("events/auto_halt", str(obs.halted_by), step)
    assert ["the doctor finds grad_pathology" in w for w in warned()] == [True, False]


def test_halting_needs_no_output_and_follows_the_policy():
    quick, patient = (PostTrainingLogger(halt=HaltPolicy(patience=n)) for n in (0, 100))
    configured = PostTrainingLogger(halt=True, doctor_config={"halt": {"patience": 50}})
    first, *others = (train(obs, range(100, 301)) for obs in (quick, configured, patient))
    assert others == [first + 50, first + 100]


def test_what_passes_does_not_halt(warned):
    assert (train(PostTrainingLogger(halt=True), [100, 101]), warned()) == (300, [])


def test_without_halt_a_finding_is_printed_once(tmp_path, warned):
    with PostTrainingLogger(run_dir=tmp_path) as obs:
        assert train(obs, range(100, 301)) == 300
    [warning] = warned()
    assert "grad_pathology (critical" in warning
    assert (obs.halted_by, Run(tmp_path).status) == (None, "finished")


def test_a_check_that_fails_costs_a_warning(warned, monkeypatch):
    monkeypatch.setattr(LiveChecker, "_check", lambda *_: 1 / 0)
    assert train(PostTrainingLogger(spy := Spy(), halt=True), []) == len(spy.calls) == 300
    [warning] = warned()
    assert "live checks. ZeroDivisionError" in warning


def test_halt_is_a_flag_or_a_policy():
    with pytest.raises(TypeError, match="halt must be"):
        PostTrainingLogger(halt="yes")
