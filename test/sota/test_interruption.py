"""Ctrl-C and SIGTERM in the recipes. ``test_async.py`` has them on Ray."""

import signal
from pathlib import Path

import pytest

from torchrl_obs import Run

WEIGHTS = "checkpoints/round-000005/model.safetensors"
CTRL_C = "signal.raise_signal(signal.SIGINT)"


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def in_round_three(action):
    Path("score.py").write_text(
        "import itertools, signal, time\n"
        "calls = itertools.count()\n"
        "def reward(response, example):\n"
        "    if next(calls) == 2 * 32 + 5:\n"
        f"        {action}\n"
        "    return len(response)\n"
    )
    return ["task.reward=score.py:reward", "train.rounds=5"]


def saved():
    return sorted(path.name for path in Path("run").glob("checkpoints/*"))


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [("SIGINT", 130, "Interrupted by Ctrl-C."), ("SIGTERM", 143, "Stopped by SIGTERM.")],
)
def test_a_signal_finishes_the_round_and_loses_nothing(name, status, reason, train, capfd):
    with pytest.raises(SystemExit, match=str(status)):
        train("grpo", "run_dir=run", *in_round_three(f"signal.raise_signal(signal.{name})"))

    said, run = capfd.readouterr().err, Run("run")
    assert "A second signal stops at once." in said
    assert said.endswith("Go on from round-000003 with run_dir=run resume=true\n")
    assert (run.status, run.error, saved()) == ("cancelled", reason, ["round-000003"])

    train("grpo", "run_dir=whole", *in_round_three("pass"))
    train("grpo", "run_dir=run", "resume=true")
    assert Path("run", WEIGHTS).read_bytes() == Path("whole", WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("action", "option", "status", "checkpoints"),
    [
        (f"{CTRL_C}; time.sleep(0.3); {CTRL_C}", "seed=0", "cancelled", []),
        (f"{CTRL_C}; {CTRL_C}", "seed=0", "cancelled", ["round-000003"]),
        (f"{CTRL_C}; 1 / 0", "seed=0", "cancelled", ["round-000002"]),
        (f"{CTRL_C}; 1 / 0", "checkpoint.every=2", "cancelled", ["round-000002"]),
        (CTRL_C, "train.rounds=3", "finished", ["round-000003"]),
    ],
    ids=["second signal", "delivered twice", "grader dies too", "just saved", "last round"],
)
def test_what_a_signal_leaves(action, option, status, checkpoints, train):
    with pytest.raises(SystemExit, match="130"):
        train("grpo", "run_dir=run", *in_round_three(action), option)
    assert (Run("run").status, saved()) == (status, checkpoints)
