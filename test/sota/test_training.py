"""The scripts as a user runs them, judged by what they leave in the run directory."""

import math
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
import torch
from readback import csv_curves, tensorboard_curves, wandb_curves, wandb_records
from transformers import AutoModelForCausalLM, AutoTokenizer

from torchrl_obs import Run

both_recipes = pytest.mark.parametrize("recipe", ["grpo", "ei"])


def curves(run_dir):
    """Every TensorBoard curve that does not depend on the clock."""
    return {
        name: points
        for name, points in tensorboard_curves(Path(run_dir) / "tensorboard").items()
        if not name.startswith("time/") and not name.endswith("_per_second")
    }


def values(points):
    return [value for _, value in points]


def reward_rise(run_dir):
    rewards = values(curves(run_dir)["rollout/reward_mean"])
    return fmean(rewards[-10:]) - fmean(rewards[:10])


def checkpoints(run_dir):
    return sorted(path.name for path in Path(run_dir, "checkpoints").iterdir())


def weights(folder):
    model = AutoModelForCausalLM.from_pretrained(folder)
    return torch.nn.utils.parameters_to_vector(model.parameters())


@both_recipes
def test_learns_with_no_arguments_and_says_little(recipe, scripts, tmp_path):
    result = subprocess.run([sys.executable, scripts[recipe]], capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    (run_dir,) = Path("runs").iterdir()
    assert reward_rise(run_dir) >= 0.3
    assert f"({reward_rise(run_dir):+.2f})" in result.stdout
    assert f"tensorboard --logdir {run_dir / 'tensorboard'}" in result.stdout
    assert "120/120" in result.stderr
    assert [line for line in result.stderr.splitlines() if line and "/120 [" not in line] == []


@both_recipes
@pytest.mark.parametrize("seed", [1, 2])
def test_learns_on_other_seeds(recipe, seed, train):
    train(recipe, "run_dir=run", f"seed={seed}")
    assert reward_rise("run") >= 0.3


@both_recipes
def test_a_seed_repeats_a_run(recipe, train):
    for run_dir, seed in ("first", 7), ("again", 7), ("other", 8):
        train(recipe, f"run_dir={run_dir}", f"seed={seed}", "train.rounds=4")
    assert curves("first") == curves("again") != curves("other")


@both_recipes
@pytest.mark.parametrize("model", ["tiny", "folder"])
def test_a_resumed_run_equals_an_uninterrupted_one(recipe, model, train, own_task, monkeypatch):
    options = ["train.kl_coeff=0.1", "train.gradient_accumulation_steps=3", "train.lr=1e-3"]
    options += own_task if model == "folder" else ["seed=5"]
    train(recipe, *options, "run_dir=whole", "train.rounds=5")
    train(recipe, *options, "run_dir=parts", "train.rounds=2")

    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        train(recipe, "run_dir=../parts", "resume=true", "train.rounds=5")

    assert curves("parts") == curves("whole")
    assert values(curves("parts")["policy/kl_to_ref"])[-1] > 0
    last = "checkpoints/round-000005"
    assert torch.equal(weights(f"parts/{last}"), weights(f"whole/{last}"))


def test_rolling_back_replaces_the_curves_and_keeps_later_checkpoints(train):
    train("grpo", "run_dir=run", "train.rounds=6", "checkpoint.every=2")
    assert checkpoints("run") == ["round-000004", "round-000006"]
    before = curves("run")

    train("grpo", "run_dir=run", "resume=run/checkpoints/round-000004")

    assert {name: dict(points) for name, points in curves("run").items()} == {
        name: dict(points) for name, points in before.items()
    }
    assert curves("run")["training/grad_norm"] == before["training/grad_norm"]
    abandoned, *kept = checkpoints("run")
    assert abandoned.startswith("abandoned-")
    assert kept == ["round-000004", "round-000006"]


def test_a_resume_can_branch_off_with_another_learning_rate(train):
    train("grpo", "run_dir=run", "train.rounds=2")
    start = "run/checkpoints/round-000002"
    train("grpo", "run_dir=branch", f"resume={start}", "train.rounds=3", "train.lr=0")

    assert [step for step, _ in curves("branch")["training/grad_norm"]] == [5, 6]
    assert torch.equal(weights("branch/checkpoints/round-000003"), weights(start))


def test_a_branch_is_a_new_run_in_wandb_and_leaves_its_origin_alone(train):
    train("grpo", "run_dir=run", "train.rounds=2", "checkpoint.every=1", "logger.backend=wandb")
    train("grpo", "run_dir=branch", "resume=run/checkpoints/round-000001")

    first, second = (
        {record.run.run_id for record in wandb_records(f"{name}/wandb")} - {""}
        for name in ("run", "branch")
    )
    assert len(first) == len(second) == 1
    assert first != second
    assert checkpoints("run") == ["round-000001", "round-000002"]


def test_a_second_grader_is_logged_and_never_trained_on(train, own_task):
    Path("judge.py").write_text(
        "def words(response, example):\n"
        "    return None if example['letter'] == 'a' else len(response.split())\n"
    )
    options = [*own_task, "train.rounds=2"]
    train("grpo", "run_dir=plain", *options)
    train("grpo", "run_dir=run", *options, "task.eval_reward=judge.py:words")

    last = "checkpoints/round-000002"
    assert torch.equal(weights(f"run/{last}"), weights(f"plain/{last}"))
    run = Run("run")
    graded = [
        len(row["completion_text"].split())
        for row in run.samples(steps=0).to_pylist()
        if "say a" not in row["prompt_text"]
    ]
    assert run.signals()["eval_reward"][0].as_py() == pytest.approx(fmean(graded))
    assert run.config["task"]["eval_reward"] == "judge.py:words"  # With no folder of the machine.


def test_all_backends_get_the_same_curves_across_a_resume(train, tmp_path):
    train("grpo", "run_dir=run", "train.rounds=2", "logger.backend=[tensorboard,wandb,csv]")
    train("grpo", "run_dir=run", "train.rounds=3", "resume=true")

    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert len({record.run.run_id for record in wandb_records("run/wandb")} - {""}) == 1
    for name, count in ("rollout/reward_mean", 3), ("training/grad_norm", 6):
        expected = [(step, pytest.approx(value)) for step, value in curves("run")[name]]
        assert len(expected) == count
        assert csv_curves("run/csv")[name] == expected
        assert wandb_curves("run/wandb")[name] == expected


@both_recipes
def test_the_recording_holds_the_curves_and_the_rollouts(recipe, train, own_task):
    train(recipe, *own_task, "run_dir=run", "train.rounds=3")

    run = Run("run")
    assert run.status == "finished"
    recorded = run.metrics(["training/grad_norm"]).to_pydict().values()
    assert [pytest.approx(point) for point in zip(*recorded, strict=True)] == (
        curves("run")["training/grad_norm"]
    )
    rollouts = run.samples().to_pylist()
    assert len(rollouts) == 3 * 32
    mean_reward = fmean(values(curves("run")["rollout/reward_mean"]))
    assert fmean(row["reward_total"] for row in rollouts) == pytest.approx(mean_reward)
    assert {(row["system_text"], row["prompt_text"]) for row in rollouts if row["turns"]} == {
        (None, "say a"),
        (None, "please please say b"),
        ("please", "say c"),
    }


@both_recipes
def test_own_model_prompts_and_reward(recipe, train, own_task):
    options = ["train.kl_coeff=0.01", "train.gradient_accumulation_steps=2", "train.lr=3e-3"]
    train(recipe, *own_task, *options, "run_dir=run", "train.rounds=40")

    logged = curves("run")
    assert reward_rise("run") > 0.15
    assert any("letter" in name for name in logged)
    steps = [step for step, _ in logged["training/kl_to_ref"]]
    assert [step for step, _ in logged["training/grad_norm"]] == steps[1::2]
    assert values(logged["training/kl_to_ref"]) == pytest.approx(
        values(logged["policy/kl_to_ref"]), abs=1e-4
    )
    saved = AutoTokenizer.from_pretrained("run/checkpoints/round-000040")
    assert saved.chat_template == AutoTokenizer.from_pretrained("my-qwen").chat_template


def test_staleness_counts_optimizer_steps_since_sampling(train):
    train("grpo", "run_dir=run", "train.rounds=2", "train.epochs=2")
    assert values(curves("run")["batch/staleness_max"]) == [0, 1, 2, 3] * 2


@both_recipes
def test_groups_with_a_missing_reward_are_left_out(recipe, train, caplog):
    Path("flaky.py").write_text(
        "def reward(response, example):\n"
        "    missing = {'a': None, 'b': float('nan'), 'c': float('inf')}\n"
        "    return missing.get(example['answer'], len(response))\n"
    )
    train(recipe, "run_dir=run", "task.reward=flaky.py:reward", "train.rounds=3")

    logged = curves("run")
    assert sum(values(logged["rollout/reward_missing"])) == 6 * 8
    assert not any(values(logged.get("batch/reward_missing", [])))
    assert all(map(math.isfinite, values(logged["training/grad_norm"])))
    assert caplog.text.count("missing reward") == 1


def test_expert_iteration_with_nothing_to_select(train, capsys, caplog):
    Path("plain.txt").write_text("say hello\n")
    Path("constant_reward.py").write_text("def reward(response, example):\n    return 1\n")
    task = ["task.prompts=plain.txt", "task.reward=constant_reward:reward"]
    train("ei", *task, "run_dir=run", "train.rounds=21", "rollout.prompts_per_round=1")

    assert "Nothing was trained on" in capsys.readouterr().out
    assert curves("run")["rollout/reward_mean"] == [(0, 1)] * 21
    assert caplog.text.count("20 rounds in a row have kept nothing") == 1
    assert checkpoints("run") == ["round-000021"]


def test_a_model_that_diverges_ends_the_run_with_one_line(train, capsys):
    with pytest.raises(SystemExit, match="1"):
        train("grpo", "run_dir=run", "train.lr=1e30")

    assert capsys.readouterr().err.splitlines()[-1].startswith("error: the model has diverged")
    assert Run("run").status == "failed"
