"""Public runs, against readings that share no code with the importers."""

import csv
import json
import math
import statistics

import pytest
from readback import REAL_RUNS

from torchrl_obs import Run
from torchrl_obs.run.listing import list_runs

pytestmark = pytest.mark.skipif(not REAL_RUNS.is_dir(), reason="needs the real runs")

MANIFEST = REAL_RUNS / "manifest.json"
ENTRIES = json.loads(MANIFEST.read_text())["runs"] if MANIFEST.exists() else []


def logged(run, signal):
    rows = run.signals().to_pylist()
    return {row["step"]: row[signal] for row in rows if row[signal] is not None}


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def json_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["path"])
def test_every_run_opens_with_its_training_reward(entry):
    listed = list_runs(REAL_RUNS / entry["path"])
    assert len(listed) == (2 if entry["run"] == "deepgrpo-dynamics" else 1)
    for found in listed:
        signals = Run(found["path"]).signals()
        assert len(signals) >= 10
        # The charts are of entropy and of the validation reward.
        assert ("reward_mean" in signals.column_names) == (entry["format"] != "wandb_csv")


def test_trainer_state():
    path = REAL_RUNS / "trl_trainer_state/wordle-stage2/trainer_state.json"
    history, run = json.loads(path.read_text())["log_history"], Run(path)
    for signal, key, count in [
        ("reward_mean", "reward", 160),
        ("eval_reward", "eval_reward", 8),
        ("truncated_frac", "completions/clipped_ratio", 160),
    ]:
        expected = {row["step"]: row[key] for row in history if key in row}
        assert (logged(run, signal), len(expected)) == (expected, count)


def test_a_csv_with_a_restart():
    path = REAL_RUNS / "metrics_csv/rasbt-7-3-plus-tracking/7_3_plus_tracking_metrics.csv"
    rows = csv_rows(path)
    for name, kept in [(path, rows[5:]), (f"{path}@1", rows[:5])]:
        expected = {int(row["step"]): float(row["tokens_per_sec"]) for row in kept}
        assert logged(Run(name), "tokens_per_second") == expected


def test_wandb_history():
    path = REAL_RUNS / "wandb_history_jsonl/chaos-economy/run-7yj6c945.history.jsonl"
    expected = {r["train/global_step"]: r["train/kl"] for r in json_rows(path) if "train/kl" in r}
    assert (logged(Run(path), "kl"), len(expected)) == (expected, 50)


def test_wandb_charts():
    folder, name = (
        REAL_RUNS / "wandb_csv/deepgrpo-dynamics",
        "qwen2.5-0.5b-instruct-gsm8k-crpo-no-branch",
    )
    run = Run(f"{folder}::{name}")
    for signal, file, metric in [
        ("entropy", "entropy.csv", "actor/main_chain/entropy"),
        ("eval_reward", "test_reward.csv", "val-core/GSM8K/reward/mean@1"),
    ]:
        cells = {int(row["Step"]): row[f"{name} - {metric}"] for row in csv_rows(folder / file)}
        assert logged(run, signal) == {step: float(cell) for step, cell in cells.items() if cell}


@pytest.mark.parametrize("name", ["", "result.json", "progress.csv", "params.json"])
def test_ray_tune(name):
    trial = REAL_RUNS / "ray_tune/rllib2-ppo-mimo"
    rows, run = json_rows(trial / "result.json"), Run(trial / name)
    expected = {row["training_iteration"]: row["episode_reward_mean"] for row in rows}
    assert (logged(run, "reward_mean"), len(expected)) == (expected, 25)
    assert (run.status, run.config["lr"]) == ("finished", 0.0001)


def test_completions():
    path = REAL_RUNS / "completions/tes-grpo/micro_step_completions.csv"
    rows, run = csv_rows(path), Run(path)
    assert run.samples()["completion_text"].to_pylist() == [row["completion"] for row in rows]
    last = [float(row["reward"]) for row in rows if row["step"] == "9"]
    assert (len(rows), len(last)) == (160, 16)
    assert math.isclose(logged(run, "reward_mean")[9], statistics.fmean(last))


def test_three_step_axes_become_one():
    run = Run(REAL_RUNS / "tensorboard/instructllama-rlhf")
    assert max(logged(run, "reward_mean")) == max(logged(run, "grad_norm")) == 106
