"""The commands of ``docs/tutorial.md``, as the page gives them, but with the tiny model."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from serving import serving

from torchrl_obs import Run, diagnose
from torchrl_obs.cli.app import execute

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()
IN_PLACE_OF_SMOLLM = {"model.name": "brief/checkpoints/round-000003", "train.lr": "3e-4"}


def commands():
    return [shlex.split(line) for line in re.findall(r"^\$ (.*)", PAGE.replace("\\\n", ""), re.M)]


def for_the_tiny_model(option):
    key, value = option.split("=")
    return f"{key}={IN_PLACE_OF_SMOLLM.get(key, value)}"


@pytest.fixture
def follow(train, capsys, monkeypatch, tmp_path):
    """Runs one of the page's commands, and gives what it printed."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    shutil.copytree(ROOT / "examples", "examples")
    # A random model rambles from the start. Like SmolLM2, this one has learned to be brief.
    task = ["task.prompts=examples/sums.jsonl", "task.reward=examples/sum_rewards.py:mended"]
    train("grpo", "run_dir=brief", *task, "rollout.max_new_tokens=28", "train.rounds=3")

    def run(program, *arguments):
        if program == "python":
            assert arguments[0] == "sota-implementations/grpo/grpo.py"
            train("grpo", *map(for_the_tiny_model, arguments[1:]))
        elif arguments[0] == "dashboard":  # The command itself serves until Ctrl-C.
            with serving(*arguments[1:]) as served:
                for address in "run?run=gamed", "compare?run=gamed&run=mended":
                    assert served.get(address).status_code == 200
        else:
            assert program == "torchrl-obs"
            assert execute(list(arguments)) in (0, 1)
        return capsys.readouterr().out

    return run


def test_the_tutorial_finds_a_hack_and_mends_it(follow):
    said = {command[1]: follow(*command) for command in commands()}

    assert "reward_hack_length" in [finding.signature for finding in diagnose("runs/gamed")]
    assert "reward_hack_length" in said["watch"]
    assert "reward_hack_length" in said["doctor"]
    assert "working" in said["samples"]
    assert "sum_rewards.py:mended" in said["diff"]
    assert "wandb_id" not in said["diff"]
    assert "reward_hack_length" in Path("gamed-report.html").read_text()
    gamed, mended = (
        Run(f"runs/{name}").signals()["response_length"].drop_null()[-1].as_py()
        for name in ("gamed", "mended")
    )
    assert mended < gamed / 2


def test_the_page_shows_the_rewards_as_they_are():
    source = (ROOT / "examples/sum_rewards.py").read_text()
    shown = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert shown
    assert [block for block in shown if block not in source] == []
