"""Phases in the real Torch Profiler's traces, and captures of chosen steps."""

import gzip
import json
import subprocess
import sys
import threading
import time

import pytest
import torch

from torchrl_obs import PostTrainingLogger, Recorder, Run
from torchrl_obs.recording.profiles import captured_steps, traces


def ranges(trace):
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    return [event["name"] for event in events if event.get("cat") == "user_annotation"]


def train(obs, steps):
    """What comes before step N is logged belongs to step N - 1."""
    for step in steps:
        with obs.phase(f"work at {step - 1}"):
            torch.ones(4).sum()
        obs.log_training_step(0.5, step)
        obs.log_collection_step(None)


def test_phases_are_ranges_in_a_trace(tmp_path):
    with PostTrainingLogger() as obs, Recorder(tmp_path) as rec, torch.profiler.profile() as tracer:
        with obs.phase("generate"), obs.handle("judge").phase("reward"):
            torch.ones(4).sum()
        with rec.phase('"é"\n\ud800'), rec.span("span"):
            pass
    tracer.export_chrome_trace(str(tmp_path / "trace.json.gz"))
    names = ranges(tmp_path / "trace.json.gz")
    assert names == ["generate", "reward", "%22%C3%A9%22%0A%3F", "span"]
    [summed] = [event for event in tracer.events() if event.name == "aten::sum"]
    assert (summed.cpu_parent.name, summed.cpu_parent.cpu_parent.name) == ("reward", "generate")


def test_a_recorders_phase_imports_no_torch(tmp_path):
    code = (
        "import sys, torchrl_obs\n"
        "with torchrl_obs.Recorder(sys.argv[1]) as rec, rec.phase('a'): pass\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_a_capture_holds_the_phases_of_its_step(tmp_path, warned):
    with PostTrainingLogger(None, time.time(), run_dir=tmp_path, profile_steps=[0, 3, 4, 8]) as obs:
        train(obs, range(1, 9))
    assert captured_steps(tmp_path) == [0, 3, 4, 8]
    assert [ranges(*traces(tmp_path, step)) for step in (0, 3, 4, 8)] == [
        ["work at 0"],
        ["work at 3"],
        ["work at 4"],
        [],
    ]
    [trace] = (tmp_path / "profiles/step-3/trainer").iterdir()
    assert trace.match("prof_rank-0_*.json.gz")
    run = Run(tmp_path)
    assert run.phases(steps=3)["name"].to_pylist() == ["profiler", "work at 3", "profiler"]
    assert run.events()["step"].to_pylist() == [0, 3, 4, 8]
    rates = run.metrics(["throughput/gradient_steps_per_second"]).drop_null()
    assert rates["step"].to_pylist() == [2, 6, 7]
    assert warned() == []


def test_a_loop_that_names_the_steps_of_its_phases(tmp_path):
    with PostTrainingLogger(run_dir=tmp_path, profile_steps=[2]) as obs:
        for step in (1, 2, 3):
            with obs.phase(f"work at {step}", step):
                ahead = threading.Thread(target=obs.phase("prefetch", step + 1)(lambda: None))
                ahead.start()
                ahead.join()
            obs.log_training_step(0.5, step)
    assert ranges(*traces(tmp_path, 2)) == ["work at 2"]


def test_a_phase_may_outlast_a_capture(tmp_path):
    with PostTrainingLogger(run_dir=tmp_path, profile_steps=[0, 2]) as obs, obs.phase("epoch"):
        train(obs, range(1, 4))
    assert ranges(*traces(tmp_path, 2)) == ["work at 2"]
    assert "work at 0" in ranges(*traces(tmp_path, 0))


def test_a_resume_sets_aside_the_capture_that_it_takes_again(tmp_path, monkeypatch, warned):
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        with PostTrainingLogger(run_dir=tmp_path, profile_steps=[1, 3]) as obs:
            train(obs, range(1, 5))
    old = traces(tmp_path, 3)
    monkeypatch.delenv("RANK")
    with PostTrainingLogger(run_dir=tmp_path, start_step=2, profile_steps=[1, 3]) as obs:
        train(obs, range(3, 5))
    [new] = traces(tmp_path, 3)
    assert new not in old
    kept = sorted((tmp_path / "profiles/replaced/step-3/trainer").iterdir())
    assert [path.name[:11] for path in kept] == ["prof_rank-0", "prof_rank-1"]
    assert len(traces(tmp_path, 1)) == 2
    assert warned() == []


def test_a_failing_run_keeps_its_capture(tmp_path):
    def crash():
        with PostTrainingLogger(run_dir=tmp_path, profile_steps=[0]) as obs, obs.phase("doomed"):
            raise KeyError

    with pytest.raises(KeyError):
        crash()
    assert ranges(*traces(tmp_path, 0)) == ["doomed"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"profile_steps": [1]}, "Could not log the profile of step 1. NotADirectoryError"),
        ({"profile_steps": [1], "profile_options": {"nope": 1}}, "keyword argument 'nope'"),
        ({"profile_steps": [9]}, "No profile was taken at 9"),
    ],
)
def test_a_failure_is_one_warning(options, expected, tmp_path, warned):
    (tmp_path / "profiles").touch()
    with PostTrainingLogger(run_dir=tmp_path, **options) as obs:
        train(obs, range(1, 4))
    [warning] = warned()
    assert expected in warning
    assert Run(tmp_path).status == "finished"
    assert not torch.autograd._profiler_enabled()


def test_the_users_own_profiler_is_left_alone(tmp_path, warned):
    with (
        PostTrainingLogger(run_dir=tmp_path, profile_steps=[1]) as obs,
        torch.profiler.profile() as own,
    ):
        train(obs, range(1, 4))
    assert sum(event.name.startswith("work at") for event in own.events()) == 3
    assert "Another profiler is running" in warned()[0]
    assert captured_steps(tmp_path) == []


@pytest.mark.parametrize("steps", [3, "3", [-1], [1.5], [True]])
def test_bad_steps_start_no_run(steps, tmp_path):
    with pytest.raises((TypeError, ValueError), match="profile_steps"):
        PostTrainingLogger(run_dir=tmp_path, profile_steps=steps)
    assert not list(tmp_path.iterdir())


def test_captures_need_a_run_dir():
    with pytest.raises(ValueError, match="needs a run_dir"):
        PostTrainingLogger(profile_steps=[1])
