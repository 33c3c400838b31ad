"""The doctor's live checks in a TRL trainer. ``test_trl.py`` has them on two processes."""

import logging

import pytest
from integrations.tiny_trl import LogsNaN, echo, online_trainer

from torchrl_obs import HaltPolicy, Run
from torchrl_obs.integrations.trl import attach

AT_ONCE = HaltPolicy(patience=0)


def sick_trainer(folder, **changes):
    trainer = online_trainer(folder, **{"max_steps": 25} | changes)
    trainer.add_callback(LogsNaN(from_step=10))
    return trainer


def saved_steps(folder):
    return sorted(int(path.name.split("-")[1]) for path in folder.glob("output/checkpoint-*"))


def test_a_reward_that_collapses_halts_the_training_and_a_resume_goes_on(tmp_path, warned):
    def grader(trainer_state, **batch):
        return [reward + 4 * (5 <= trainer_state.global_step < 25) for reward in echo(**batch)]

    saving = {"save_strategy": "steps", "save_steps": 20, "learning_rate": 0.0}
    trainer = online_trainer(tmp_path, [grader], max_steps=79, **saving)
    callback = attach(trainer, tmp_path / "run", halt=True)
    step = trainer.train().global_step

    finding, run = callback.halted_by, Run(tmp_path / "run")
    assert (callback.should_halt, step < 79) == (True, True)
    assert (finding.signature, finding.onset_step) == ("reward_collapse", 26)
    assert (run.status, run.error) == ("halted", str(finding))
    assert run.events(["kind", "message"]).to_pylist()[-2:] == [
        {"step": step, "kind": "auto_halt", "message": str(finding)},
        {"step": step, "kind": "checkpoint", "message": f"{tmp_path}/output/checkpoint-{step}"},
    ]
    assert warned()[-1].endswith(f"before the onset is {tmp_path}/output/checkpoint-20.")

    trainer.args.max_steps = 23
    assert trainer.train(f"{tmp_path}/output/checkpoint-20").global_step == 23
    assert (callback.should_halt, Run(tmp_path / "run").status) == (False, "finished")


def test_the_checkpoint_of_a_halt_deletes_no_other(tmp_path):
    trainer = sick_trainer(tmp_path, save_strategy="steps", save_steps=4, save_total_limit=2)
    attach(trainer, tmp_path / "run", AT_ONCE)
    step = trainer.train().global_step

    assert saved_steps(tmp_path) == [4, 8, *range(12, step, 4)[-2:], step]  # The onset is 10.
    assert trainer.args.save_total_limit == 2


def test_the_limit_spares_the_checkpoint_to_go_back_to(tmp_path, warned):
    def grader(trainer_state, **batch):
        return [reward + 4 * (5 <= trainer_state.global_step < 25) for reward in echo(**batch)]

    saving = {"save_strategy": "steps", "save_steps": 10, "save_total_limit": 1}
    trainer = online_trainer(tmp_path, [grader], max_steps=99, learning_rate=0.0, **saving)
    callback = attach(trainer, tmp_path / "run", HaltPolicy(patience=30))
    step = trainer.train().global_step

    assert (callback.halted_by.onset_step, step > 70) == (26, True)
    way_back, *later = saved_steps(tmp_path)
    assert (way_back < 26, len(later) <= 4) == (True, True)
    assert warned()[-1].endswith(f"before the onset is {tmp_path}/output/checkpoint-{way_back}.")
    assert Run(tmp_path / "run").config["save_total_limit"] == 1


@pytest.mark.parametrize("halt", [False, True])
def test_a_training_that_finishes_is_left_with_its_limit(tmp_path, halt):
    saving = {"save_strategy": "steps", "save_steps": 1, "save_total_limit": 2}
    trainer = online_trainer(tmp_path, max_steps=5, **saving)
    attach(trainer, tmp_path / "run", halt)
    trainer.train()
    assert (saved_steps(tmp_path), trainer.args.save_total_limit) == ([4, 5], 2)


@pytest.mark.parametrize(
    "options",
    [
        {"save_strategy": "no"},
        {"save_strategy": "epoch", "per_device_train_batch_size": 4, "num_iterations": 4},
        {
            "save_strategy": "best",
            "eval_strategy": "steps",
            "eval_steps": 1,
            "metric_for_best_model": "num_tokens",  # It only grows.
            "greater_is_better": False,
        },
    ],
    ids=lambda options: options["save_strategy"],
)
def test_a_halt_saves_once_whatever_the_save_strategy(tmp_path, options):
    trainer = sick_trainer(tmp_path, **options)
    attach(trainer, tmp_path / "run", AT_ONCE)
    step = trainer.train().global_step

    events = Run(tmp_path / "run").events(["kind"], steps=step)
    assert events["kind"].to_pylist() == ["auto_halt", "checkpoint"]
    assert saved_steps(tmp_path)[-1] == step < 25


def test_a_run_that_cannot_be_recorded_is_halted_too(tmp_path):
    (tmp_path / "file").touch()
    trainer = sick_trainer(tmp_path)
    attach(trainer, tmp_path / "file" / "run", AT_ONCE)
    assert trainer.train().global_step < 25


def test_without_halt_a_finding_is_printed_once_on_its_own_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torchrl_obs"), "propagate", False)  # Not to pytest.
    trainer = sick_trainer(tmp_path, disable_tqdm=False)
    callback = attach(trainer, tmp_path / "run")

    assert trainer.train().global_step == 25
    [line] = [line for line in capsys.readouterr().err.splitlines() if "grad_pathology" in line]
    assert "%|" not in line
    assert (callback.halted_by, Run(tmp_path / "run").status) == (None, "finished")


def test_the_doctors_config_applies(tmp_path, warned):
    trainer = sick_trainer(tmp_path)
    attach(trainer, tmp_path / "run", AT_ONCE, doctor_config={"grad_pathology": {"enabled": False}})
    assert (trainer.train().global_step, warned()) == (25, [])
