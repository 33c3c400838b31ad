"""The doctor names a checkpoint that can be resumed from."""

import shutil
from pathlib import Path

import pytest
from doctor.curves import record, run, turn

from torchrl_obs import diagnose

RUNAWAY = run(kl=turn(0.02, 200))


def trained(run_dir, message, kept=()):
    """A run that fails after step 200, with a checkpoint every 60 steps."""

    def each_step(rec, step):
        if step % 60 == 0:
            if step in kept:
                Path(message.format(step)).mkdir(parents=True, exist_ok=True)
            rec.log_event("checkpoint", step, message.format(step))

    return record(run_dir, RUNAWAY, each_step)


def way_back(run_dir):
    (finding,) = diagnose(run_dir)
    saved, missing = finding.checkpoint or {}, finding.missing_checkpoint or {}
    return saved.get("step"), saved.get("path"), missing.get("step")


@pytest.mark.parametrize(
    ("kept", "step", "missing"),
    [([120, 180], 180, None), ([60, 120, 360], 120, 180), ([300, 360], None, 180), ([], None, 180)],
)
def test_a_deleted_checkpoint_is_passed_over(tmp_path, kept, step, missing):
    trained(tmp_path / "run", f"{tmp_path}/ckpt-{{}}", kept)
    assert way_back(tmp_path / "run") == (step, step and f"{tmp_path}/ckpt-{step}", missing)


@pytest.mark.parametrize("start", ["{}/runs/é 1/", "runs/é 1/", "./runs/é 1/"])
def test_checkpoints_are_found_in_a_run_that_has_moved(tmp_path, monkeypatch, start):
    monkeypatch.chdir(tmp_path)
    trained(tmp_path / "runs/é 1", start.format(tmp_path) + "saved/{}", [120, 360])
    monkeypatch.chdir(tmp_path / "runs")
    assert way_back("é 1") == (120, f"{tmp_path}/runs/é 1/saved/120", 180)
    shutil.move("é 1", tmp_path / "moved")
    assert way_back(tmp_path / "moved") == (120, f"{tmp_path}/moved/saved/120", 180)


def test_a_copy_without_its_checkpoints_does_not_call_them_deleted(tmp_path):
    trained(tmp_path / "run", f"{tmp_path}/ckpt-{{}}")
    shutil.copytree(tmp_path / "run", tmp_path / "laptop")
    assert way_back(tmp_path / "laptop") == (180, None, None)


@pytest.mark.parametrize(
    "message", ["", "saved", "ckpt-{}", "s3://bucket/{}", "/no/such/disk/{}", "\0{}", "x" * 300]
)
def test_what_cannot_be_looked_up_is_named_as_it_was_logged(tmp_path, message):
    assert way_back(trained(tmp_path, message)) == (180, None, None)


def test_a_checkpoint_that_was_saved_over_is_gone(tmp_path):
    assert way_back(trained(tmp_path, f"{tmp_path}/latest", [60])) == (None, None, 180)
