"""Runs the docs' examples as they are written, on small inputs with the names that they use."""

import io
import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import torch
from batches import Spy
from doc_examples import PAGES, blocks, commands
from dump_files import memory_csv, write_ascend, write_group_lists
from integrations.tiny_trl import online_trainer
from montage.trials import make_trial, result, write_results
from readback import tensorboard_curves

from torchrl_obs import PostTrainingLogger, Run
from torchrl_obs.cli.app import execute

COMMANDS = {page: found for page in PAGES if (found := commands(page, "torchrl-obs"))}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    assert execute(["synth", str(root / "runs/grpo"), "--n-steps", "2200"]) == 0
    assert execute(["synth", str(root / "runs/mine"), "--n-steps", "100"]) == 0
    for name in ("runs/other", "runs/baseline", "runs/no-kl", "experiments/first"):
        shutil.copytree(root / "runs/mine", root / name)
    rows = [{"loss": 0.1, "reward": step / 10, "epoch": step / 5} for step in range(1, 6)]
    ending = {"train_runtime": 1.0, "train_loss": 0.1, "epoch": 1.0}
    (root / "slurm-4608249.out").write_text("".join(f"{row}\n" for row in [*rows, ending]))
    history = [row | {"step": step} for step, row in enumerate(rows, 1)]
    (state := root / "outputs/checkpoint-250/trainer_state.json").parent.mkdir(parents=True)
    state.write_text(json.dumps({"global_step": 5, "log_history": history}))
    (root / "metrics.csv").write_text("step,my/score\n1,0.5\n2,0.7\n")
    (root / "train.log").write_text("verl step:1 - actor/pg_loss:0.1 - timing_s/step:2\n")
    for name in ("trial", "runs/cartpole/trial", "runs/sac", "ray_results/PPO_00000"):
        trial = make_trial(root / name, [[0, 50], [100, 150]])
        write_results(trial, [result(n, episode_reward_mean=n) for n in range(1, 21)])
    write_group_lists(root / "dump", [[3, 1, 2]], step=3, role="actor_update")
    write_ascend(root / "profiles", memory_csv([("mm", 8, 10, 50)]), role="actor_update")
    with torch.profiler.profile() as profiler:
        torch.ones(4).sum()
    (trace := root / "traces/actor/prof_rank-0_1.json.gz").parent.mkdir(parents=True)
    profiler.export_chrome_trace(str(trace))
    shutil.copytree(root / "traces", root / "runs/slow/profiles/step-4")
    return root


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


def serves(arguments):
    """On a free port, since the one that the page names may be in use."""
    command = [Path(sys.executable).with_name("torchrl-obs"), *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, _, token = server.stdout.readline().strip().partition("?token=")
            request = urllib.request.Request(address, headers={"Authorization": f"Bearer {token}"})
            with urllib.request.urlopen(request) as answer:
                return b"run?run=grpo" in answer.read()
        finally:
            server.terminate()


@pytest.mark.parametrize("page", COMMANDS)
def test_each_command_runs(page, inputs, home, monkeypatch, capsys):
    shutil.copytree(inputs, home, dirs_exist_ok=True)
    if page == "README.md":
        os.remove("metrics.csv")  # There it is an output.
    for written in COMMANDS[page]:
        arguments = [os.path.expanduser(word).replace("/tmp/sick", "sick") for word in written]
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a password\n")))
        if arguments[0] == "dashboard":
            assert serves(arguments)
        else:
            # Without the last, `watch` would wait for as long as the page says.
            arguments += ["--wait-for-restart", "0"] if arguments[0] == "watch" else []
            allowed = (0, 1) if arguments == ["doctor", "sick"] else (0,)
            assert execute(arguments) in allowed, (written, capsys.readouterr())


def test_the_readmes_loop_runs_and_learns(home, warned):
    [example] = blocks("README.md", "python")
    exec(example, {})
    rewards = [value for _, value in tensorboard_curves("runs/mine")["rollout/reward_mean"]]
    assert rewards[-1] > rewards[0] + 0.3
    assert warned() == []


def test_the_calls_of_a_rank(home, warned):
    names = {"PostTrainingLogger": PostTrainingLogger, "backend": Spy(), "rank": 0, "step": 1}
    names |= {"my_rollouts": {"next": {"reward": [0.0, 1.0]}}, "mask": torch.ones(3)}
    exec(blocks("docs/distributed.md", "python")[0], names := names | {"loss": 0.5, "norm": 2.0})
    names["obs"].close()
    assert Run("runs/mine").signals()["grad_norm"].drop_null().to_pylist() == [2.0]
    assert warned() == []


@pytest.mark.parametrize("example", blocks("docs/trl.md", "python"), ids=["attach", "halt"])
def test_attaching_to_trl(example, home, warned):
    from torchrl_obs.integrations.trl import attach

    [config, _] = blocks("docs/doctor.md", "toml")
    Path("doctor.toml").write_text(config)
    trainer = online_trainer(home)
    exec(example, {"attach": attach, "trainer": trainer, "GRPOTrainer": lambda _: trainer})
    assert (Run("runs/grpo").status, warned()) == ("finished", [])
    assert len(Run("runs/grpo").samples())


def test_the_rllib_config():
    from ray.rllib.algorithms.ppo import PPOConfig

    exec("".join(blocks("docs/videos.md", "python")), names := {"PPOConfig": PPOConfig})
    assert names["config"].callbacks_class is names["VideoOnCheckpoint"]
    assert names["config"].evaluation_config["env_config"] == {"render_mode": "rgb_array"}
