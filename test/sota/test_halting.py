"""``halt=true`` in the recipes. ``test_async.py`` has it on Ray."""

import logging
import re
from pathlib import Path

import pytest
from post_training.standstill import Standstill

from torchrl_obs import Run

# The reward gains 4 points, and loses them again from round 21 on, at step 40 of GRPO.
GRADER = """
import itertools
calls = itertools.count()
def reward(response, example):
    return (response < "c") + 4 * (5 <= next(calls) // 32 < 20)
"""


@pytest.fixture
def collapsing():
    Path("grader.py").write_text(GRADER)
    return ["run_dir=run", "task.reward=grader.py:reward", "train.lr=0", "checkpoint.every=18"]


@pytest.fixture
def collapsing_at_once(collapsing):
    """The same, with a policy that halts as soon as the fall shows."""
    policy = ["halt_policy.min_severity=warning", "halt_policy.patience=0"]
    return [*collapsing, "halt=true", *policy, "halt_policy.signatures=[reward_collapse]"]


def rounds_saved():
    return sorted(int(path.name[-6:]) for path in Path("run/checkpoints").glob("round-*"))


@pytest.mark.parametrize("recipe", ["grpo", "ei"])
def test_a_halt_saves_stops_and_shows_the_way_back(recipe, train, refusal, collapsing, capsys):
    train(recipe, *collapsing, "halt=true", "checkpoint.keep=3")

    run, said = Run("run"), capsys.readouterr().out
    *_, halt, saved = run.events(["kind", "message"]).to_pylist()
    rounds = run.samples().num_rows // 32
    assert 20 < rounds < 70
    assert (run.status, halt["kind"]) == ("halted", "auto_halt")
    assert saved["message"] == f"run/checkpoints/round-{rounds:06d}"
    assert halt["message"].startswith("reward_collapse (critical")
    assert f"after round {rounds}, at step {saved['step']}, for {halt['message']}\n" in said
    assert said.endswith("torchrl-obs doctor run\n")

    refused = refusal("run_dir=run", "resume=true", recipe=recipe)
    assert "halted for reward_collapse from step" in refused
    choices = [f"resume=run/checkpoints/round-{number:06d}" for number in (18, rounds)]
    assert re.findall(r"resume=run\S+", refused) == choices
    assert len(Run("run").attempts()) == 1

    (way_back,) = re.findall(r"resume=\S+", said)
    assert way_back == "resume=run/checkpoints/round-000018"
    train(recipe, "run_dir=run", way_back, "train.rounds=19")
    assert (Run("run").status, rounds_saved()) == ("finished", [18, 19])


@pytest.fixture
def idle():
    Path("idle.py").write_text("flat = lambda *_: 0.5\nmissing = lambda *_: None\n")
    return ["run_dir=run", "halt=true", "rollout.prompts_per_round=1", "rollout.group_size=2"]


@pytest.mark.parametrize(
    ("recipe", "reward", "cause"),
    [("ei", "flat", "The mean reward is 0.5."), ("grpo", "missing", "rewards are all missing")],
)
def test_idle_rounds_halt_a_run(recipe, reward, cause, train, refusal, idle, capsys):
    train(recipe, *idle, f"task.reward=idle.py:{reward}")

    run = Run("run")
    assert (run.status, rounds_saved()) == ("halted", [40])
    assert "40 rounds in a row have kept nothing" in run.error
    assert cause in run.error
    assert f"Halted after round 40, at step 0, for {run.error}" in capsys.readouterr().out

    assert "Start anew" in refusal("run_dir=run", "resume=true", recipe=recipe)
    train(recipe, "run_dir=run", "resume=run/checkpoints/round-000040", "train.rounds=41")
    train(recipe, "run_dir=run", "resume=true", "train.rounds=42")
    assert (Run("run").status, rounds_saved()[-1]) == ("finished", 42)


@pytest.mark.parametrize(
    ("options", "idle_rounds", "halts"),
    [
        ("halt=true", [True] * 40, True),
        ("halt=true", [True] * 39 + [False] + [True] * 39, False),
        ("halt=true halt_policy.signatures=[kl_blowup]", [True] * 40, False),
        ("halt=true doctor_config=doctor.toml", [True] * 40, False),
        ("halt=false", [True] * 40, False),
    ],
)
def test_which_idle_rounds_halt(options, idle_rounds, halts, build_loop):
    Path("doctor.toml").write_text("[no_learning]\nenabled = false\n")
    standstill = Standstill(build_loop("ei", *options.split()).doctor)
    assert any(standstill.see_round(is_idle, 7, 0.5) for is_idle in idle_rounds) == halts


def test_the_checkpoint_of_a_halt_deletes_no_other(train, collapsing_at_once):
    train("grpo", *collapsing_at_once, "checkpoint.keep=1")
    good, halted = rounds_saved()
    assert good == 18 < 20 < halted < 30


def test_the_last_good_checkpoint_outlives_those_saved_before_the_halt(train, collapsing, capsys):
    train("grpo", *collapsing, "halt=true", "checkpoint.every=9", "checkpoint.keep=2")
    assert 18 in rounds_saved()
    assert rounds_saved()[-1] > 36
    assert "resume=run/checkpoints/round-000018" in capsys.readouterr().out


def test_a_way_back_outlives_a_rotation_that_is_quicker_than_the_doctor(
    train, collapsing_at_once, capsys
):
    train("grpo", *collapsing_at_once, "checkpoint.keep=1", "checkpoint.every=3")
    assert "resume=run/checkpoints/round-000003" in capsys.readouterr().out
    assert len(rounds_saved()) <= 4


def test_a_checkpoint_from_after_the_onset_is_not_offered(train, collapsing_at_once, capsys):
    train("grpo", *collapsing_at_once, "checkpoint.every=21")
    assert "No checkpoint from before the onset is on disk." in capsys.readouterr().out


def test_without_halt_a_finding_is_printed_once_above_the_bar(
    train, collapsing, capsys, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("torchrl_obs"), "propagate", False)  # Not to pytest.
    train("grpo", *collapsing, "train.rounds=50")

    [line] = [line for line in capsys.readouterr().err.splitlines() if "reward_collapse" in line]
    assert "%|" not in line
    assert (Run("run").status, rounds_saved()) == ("finished", [18, 36, 50])


def test_the_command_line_goes_on_top_of_the_doctors_config(build_loop):
    Path("doctor.toml").write_text("[halt]\npatience = 3\nmin_confidence = 0.5\n")
    options = ["halt=true", "doctor_config=doctor.toml", "halt_policy.min_confidence=0.9"]
    policy = build_loop("grpo", *options).doctor.halt
    assert (policy.patience, policy.min_confidence, policy.min_severity) == (3, 0.9, "critical")


def test_the_doctors_config_applies(train, collapsing_at_once):
    Path("doctor.toml").write_text("[reward_collapse]\nenabled = false\n")
    train("grpo", *collapsing_at_once, "doctor_config=doctor.toml", "train.rounds=30")
    assert Run("run").status == "finished"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("halt=always", "halt must be true or false, not 'always'"),
        ("halt_policy.patience=5", "halt_policy.patience needs halt=true"),
        ("halt=true halt_policy.patience=-1", "halt_policy: patience must be"),
        ("halt=true halt_policy.signatures=[kl]", "halt_policy: Each of signatures must be"),
        ("doctor_config=missing.toml", "missing.toml: No such file"),
    ],
)
def test_bad_option(overrides, expected, refusal):
    assert expected in refusal(*overrides.split())
    assert not Path("runs").exists()
