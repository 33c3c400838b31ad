"""``profile.steps``, from the command line to the stages of a trace."""

import gzip
from pathlib import Path

import pytest

from torchrl_obs import Run
from torchrl_obs.profile.timeline.timeline import read_timeline


@pytest.mark.parametrize("recipe", ["grpo", "ei"])
def test_a_capture_has_the_phases_of_its_step(recipe, train):
    options = ["train.rounds=2", "logger.backend=csv", "profile.steps=[0]", "profile.memory=true"]
    train(recipe, "run_dir=run", *options)
    phases = {"generate", "log_probs", "advantage", "log", "train", "optimizer"}
    phases |= {"write_buffer", "read_buffer"}
    assert set(Run("run").phases(steps=0)["name"].to_pylist()) == phases | {"profiler"}
    timeline = read_timeline("run/profiles/step-0", workers=1)
    assert {stage.stage for stage in timeline.stage_rows} > phases
    [trace] = Path("run/profiles").glob("*/*/*")
    assert b'"[memory]"' in gzip.decompress(trace.read_bytes())
