"""One real training gives the same signals, whichever of its traces is opened."""

import contextlib

import pytest
import wandb
from integrations.tiny_trl import online_trainer

from torchrl_obs import Run
from torchrl_obs.integrations.trl import attach

SIGNALS = {"reward_mean", "reward_std", "entropy", "grad_norm", "response_length", "eval_reward"}


def signal_points(run):
    rows = run.signals().to_pylist()
    points = {(name, row["step"]): value for row in rows for name, value in row.items()}
    return {key: value for key, value in points.items() if value is not None and key[0] != "step"}


@pytest.mark.parametrize("logging_steps", [1, 3])
def test_attach_equals_the_trainers_own_logs(tmp_path, monkeypatch, logging_steps):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "tensorboard"))
    trainer = online_trainer(
        tmp_path,
        max_steps=9,
        logging_steps=logging_steps,
        eval_strategy="steps",
        eval_steps=4,
        per_device_eval_batch_size=16,
        disable_tqdm=False,
        report_to=["tensorboard", "wandb"],
    )
    attach(trainer, tmp_path / "run")
    with (
        wandb.init(dir=tmp_path, settings={"console": "off"}),
        (tmp_path / "train.log").open("w") as console,
        contextlib.redirect_stdout(console),
        contextlib.redirect_stderr(console),
    ):
        trainer.train()
    trainer.save_state()

    attached = signal_points(Run(tmp_path / "run"))
    assert {name for name, _ in attached} >= SIGNALS
    rewarded = [step for name, step in attached if name == "reward_mean"]
    assert rewarded == list(range(logging_steps, 10, logging_steps))
    # The console has four digits, and TensorBoard has float32.
    precisions = {
        "output/trainer_state.json": 0,
        "train.log": 5e-4,
        "tensorboard": 1e-7,
        "wandb": 0,
    }
    for source, precision in precisions.items():
        run = Run(tmp_path / source)
        assert signal_points(run) == pytest.approx(attached, rel=precision, abs=0), source
        assert (run.status, run.problems) == ("finished", []), source
