import json
import math
import os
import socket
import statistics
import subprocess
import sys
from collections import defaultdict

import pytest
import trl
from datasets import Dataset
from integrations import tiny_trl
from integrations.tiny_trl import BATCH, GROUP, MAX_TOKENS, Witness, echo, online_trainer
from PIL import Image
from trl.data_utils import prepare_multimodal_messages

from torchrl_obs import Run
from torchrl_obs.integrations.trl import attach


def recorded(trainer, folder, **options):
    attach(trainer, folder / "run")
    trainer.train(**options)
    return Run(folder / "run")


def rollouts(run):
    rows = run.samples().to_pylist()
    return [[row["step"], row["prompt_text"], row["completion_text"]] for row in rows]


def groups_of(run):
    groups = defaultdict(list)
    for row in run.samples().to_pylist():
        groups[row["step"], row["group_id"]].append(row)
    return list(groups.values())


def points(rows):
    return {
        (row["step"], name): value
        for row in rows
        for name, value in row.items()
        if name not in ("step", "total_flos") and value is not None
    }


def test_scalars_config_checkpoints_and_rollouts(tmp_path, warned):
    trainer = online_trainer(
        tmp_path, reward_weights=[2.0, 0.5], save_strategy="steps", save_steps=2, hub_token="s3cret"
    )
    run = recorded(trainer, tmp_path)

    assert run.status == "finished"
    assert points(run.metrics().to_pylist()) == points(trainer.state.log_history)
    assert run.config["num_generations"] == GROUP
    assert "s3cret" not in json.dumps(run.config)
    assert run.attempts()[0].lead.info.algorithm == "grpo"
    assert run.events(["kind", "message"]).to_pylist() == [
        {"step": step, "kind": "checkpoint", "message": f"{tmp_path}/output/checkpoint-{step}"}
        for step in (2, 4)
    ]
    for logged in trainer.state.log_history[:-1]:
        batch = run.samples(steps=logged["step"]).to_pydict()
        batch["echo"] = [dict(parts)["echo"] for parts in batch["reward_components"]]
        for column, name in {
            "reward_total": "reward",
            "echo": "rewards/echo/mean",
            "completion_len": "completions/mean_length",
            "truncated": "completions/clipped_ratio",
        }.items():
            assert statistics.fmean(batch[column]) == pytest.approx(logged[name])
    for group in groups_of(run):
        totals = [row["reward_total"] for row in group]
        mean, spread = statistics.mean(totals), statistics.stdev(totals) + 1e-4
        expected = [(total - mean) / spread for total in totals]
        assert [row["advantage"] for row in group] == pytest.approx(expected, abs=1e-5)
    assert not warned()


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"logging_steps": 3}, [1, 2, 3, 4]),
        ({"num_iterations": 2}, [1, 3]),
        ({"steps_per_generation": 2}, [1, 1, 3, 3]),
        ({"gradient_accumulation_steps": 2, "steps_per_generation": 1}, [1, 1, 2, 2, 3, 3, 4, 4]),
        ({"eval_strategy": "steps", "eval_steps": 2, "eval_on_start": True}, [1, 2, 3, 4]),
        ({"name": "RLOO"}, [1, 2, 3, 4]),
        ({"chat": True}, [1, 2, 3, 4]),
    ],
    ids=str,
)
def test_each_training_batch_once_at_its_step(tmp_path, warned, options, steps):
    witness = Witness()
    trainer = online_trainer(tmp_path, [echo, witness], **options)
    run = recorded(trainer, tmp_path)

    assert rollouts(run) == witness.seen
    assert run.samples()["step"].to_pylist()[::BATCH] == steps
    for group in groups_of(run):
        assert [row["prompt_text"] for row in group] == [group[0]["prompt_text"]] * GROUP
    assert points(run.metrics().to_pylist()) == points(trainer.state.log_history)
    assert not warned()


def test_recording_does_not_change_the_training(tmp_path):
    plain = online_trainer(tmp_path)
    plain.train()
    attached = online_trainer(tmp_path)
    recorded(attached, tmp_path)
    assert attached.model.lm_head.weight.equal(plain.model.lm_head.weight)


def test_rewards_that_share_a_name_or_do_not_apply(tmp_path):
    rewards = [lambda **_: [1.0, None] * 4, lambda **_: [2.0, 3.0, None, None] * 2]
    run = recorded(online_trainer(tmp_path, rewards, max_steps=1), tmp_path)
    first = run.samples().to_pydict()
    assert [dict(parts or ()) for parts in first["reward_components"][:4]] == [
        {"<lambda>": 1.0, "<lambda>_2": 2.0},
        {"<lambda>_2": 3.0},
        {"<lambda>": 1.0},
        {},
    ]
    assert first["reward_total"][:4] == pytest.approx([3.0, 3.0, 1.0, math.nan], nan_ok=True)


def test_a_reward_that_is_all_nan_is_nan_and_not_missing(tmp_path):
    trainer = online_trainer(tmp_path, [lambda **_: [math.nan] * BATCH], max_steps=2)
    run = recorded(trainer, tmp_path)
    trainer.save_state()
    assert trainer.state.log_history[0]["reward"] is None
    for source in run, Run(tmp_path / "output"):
        assert str(source.signals()["reward_mean"].to_pylist()) == "[nan, nan]"


def test_turns_with_images_are_recorded_as_text(tmp_path, warned):
    trainer = online_trainer(tmp_path, chat=True, max_steps=1)
    score = trainer._generate_and_score_completions

    def as_with_images(inputs):
        batch, logged = score(inputs), trainer._logs["prompt"]
        for index, prompt in enumerate(list(logged)):
            logged[index] = prepare_multimodal_messages(prompt, [Image.new("L", (1, 1))])
        return batch

    trainer._generate_and_score_completions = as_with_images
    for group in groups_of(recorded(trainer, tmp_path)):
        [(text, _)] = {(row["prompt_text"], row["prompt_id"]) for row in group}
        assert text[:-1] == "[image]\ntrain "
    assert not warned()


def test_an_evaluation_on_named_data_sets_is_the_eval_reward(tmp_path):
    trainer = online_trainer(tmp_path, max_steps=1, eval_strategy="steps", eval_steps=1)
    trainer.eval_dataset = {name: tiny_trl.prompts("test") for name in ("sums", "letters")}
    assert recorded(trainer, tmp_path).signal_sources()["eval_reward"] == ["eval_letters_reward"]


def test_an_extra_column_stays_with_its_own_batch(tmp_path):
    def judge(prompts, trainer_state, log_extra, **_):
        if trainer_state.global_step == 0:
            log_extra("gold", [prompt[-1] for prompt in prompts])
        return [0.0] * len(prompts)

    rows = recorded(online_trainer(tmp_path, [judge], max_steps=2), tmp_path).samples().to_pylist()
    golds = [json.loads(row["metadata"] or "{}").get("gold") for row in rows]
    assert golds == [row["prompt_text"][-1] for row in rows[:BATCH]] + [None] * BATCH


@pytest.mark.parametrize(
    ("error", "status"), [(OSError("judge is down"), "failed"), (KeyboardInterrupt(), "cancelled")]
)
def test_a_crash_shows_at_once_and_a_resume_continues(tmp_path, error, status):
    def crash(prompts, trainer_state, **_):
        if trainer_state.global_step == 3:
            raise error
        return [100.0] * len(prompts)

    with pytest.raises(type(error)):
        recorded(online_trainer(tmp_path, [crash], save_strategy="steps", save_steps=2), tmp_path)
    assert Run(tmp_path / "run").status == status
    assert str(error) in Run(tmp_path / "run").error

    run = recorded(online_trainer(tmp_path, [Witness()]), tmp_path, resume_from_checkpoint=True)
    assert run.status == "finished"
    assert run.metrics(["reward"]).to_pydict() == {"step": [1, 2, 3, 4], "reward": [100, 100, 0, 0]}
    assert run.samples()["reward_total"].to_pylist() == [100] * 2 * BATCH + [0] * 2 * BATCH


def test_a_failure_before_the_first_step_hides_nothing(tmp_path):
    recorded(online_trainer(tmp_path, max_steps=1), tmp_path)
    with pytest.raises(ValueError, match="No valid checkpoint"):
        recorded(online_trainer(tmp_path), tmp_path, resume_from_checkpoint=True)
    run = Run(tmp_path / "run")
    assert run.status == "failed"
    assert run.metrics(["reward"])["step"].to_pylist() == [1]


def test_evaluations_around_training_and_attaching_twice(tmp_path):
    trainer = online_trainer(tmp_path, max_steps=2)
    assert attach(trainer, tmp_path / "mistyped") is attach(trainer, tmp_path / "run")
    before = trainer.evaluate()["eval_reward"]
    trainer.train()
    after = trainer.evaluate()["eval_reward"]

    run = Run(tmp_path / "run")
    expected = {"step": [0, 2], "eval_reward": [before, after]}
    assert run.metrics(["eval_reward"]).to_pydict() == expected
    assert run.metrics(["reward"])["step"].to_pylist() == [1, 2]
    assert run.samples().num_rows == 2 * BATCH
    assert (run.status, len(run.attempts())) == ("finished", 1)
    assert not (tmp_path / "mistyped").exists()


@pytest.mark.parametrize("change", ["other columns", "other methods"])
def test_hidden_rollouts_cost_one_warning(tmp_path, warned, change):
    trainer = online_trainer(tmp_path)
    attach(trainer, tmp_path / "run")
    if change == "other columns":
        trainer._logs["advantages"] = type(trainer._logs["advantages"])(maxlen=0)
    else:
        del trainer._generate_and_score_completions  # TRL's own is called instead.
    trainer.train()

    run = Run(tmp_path / "run")
    assert (run.metrics(["reward"]).num_rows, run.samples().num_rows) == (4, 0)
    [warning] = warned()
    assert "Could not log the rollouts" in warning


def test_a_run_dir_that_cannot_be_made_costs_one_warning(tmp_path, warned):
    (tmp_path / "file").touch()
    trainer = online_trainer(tmp_path)
    attach(trainer, tmp_path / "file" / "run")
    assert trainer.train().global_step == 4
    [warning] = warned()
    assert "Check that run_dir can be written to" in warning


def test_a_trainer_without_rollouts(tmp_path, warned):
    trainer = trl.SFTTrainer(
        **tiny_trl.model_and_tokenizer(),
        args=trl.SFTConfig(**tiny_trl.settings(tmp_path)),
        train_dataset=Dataset.from_dict({"text": ["train a b c"] * BATCH}),
    )
    run = recorded(trainer, tmp_path)
    assert points(run.metrics().to_pylist()) == points(trainer.state.log_history)
    assert (run.status, run.attempts()[0].lead.info.algorithm) == ("finished", "sft")
    assert not warned()


def test_wrong_arguments_raise_before_training(tmp_path):
    with pytest.raises(TypeError, match="TRL trainer, got str"):
        attach("run", online_trainer(tmp_path))
    with pytest.raises(ValueError, match="max_texts_per_step"):
        attach(online_trainer(tmp_path), tmp_path, max_texts_per_step=-1)
    with pytest.raises(TypeError, match="halt must be"):
        attach(online_trainer(tmp_path), tmp_path, halt="yes")
    with pytest.raises(ValueError, match="Did you mean kl_blowup"):
        attach(online_trainer(tmp_path), tmp_path, doctor_config={"kl_blow_up": {}})


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    """The folder that ``tiny_trl.py`` has filled."""
    folder = tmp_path_factory.mktemp("two-processes")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    shared |= {"LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, tiny_trl.__file__, folder]
    ranks = [subprocess.Popen(command, env=shared | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]
    try:
        assert all(rank.wait(300) for rank in ranks)  # Their last training fails.
    finally:
        for rank in ranks:
            rank.kill()
    return folder


def test_two_processes_record_once_and_name_the_one_that_failed(two_processes):
    run = Run(two_processes / "run")
    seen = [json.loads((two_processes / f"seen-{rank}.json").read_text()) for rank in (0, 1)]
    assert rollouts(run) == sorted(seen[0] + seen[1], key=lambda rollout: rollout[0])
    assert [len({row["prompt_text"] for row in group}) for group in groups_of(run)] == [1] * 12
    lengths = run.samples(steps=1)["completion_len"].to_pylist()
    assert all(0 < tokens <= MAX_TOKENS for tokens in lengths[:6])
    assert lengths[6:] == [None] * 6
    state = json.loads((two_processes / "output" / "trainer_state.json").read_text())
    assert points(run.metrics().to_pylist()) == points(state["log_history"])
    assert [len(attempt.writers) for attempt in run.attempts()] == [1]

    failing = Run(two_processes / "failing")
    assert failing.status == "failed"
    assert "rank 1 failed: OSError: the judge is down" in failing.error


def test_two_processes_both_follow_the_verdict_of_the_first(two_processes):
    first, second = (json.loads((two_processes / f"endings-{n}.json").read_text()) for n in "01")
    assert first == second
    (step, should_halt, finding), when_the_second_logs_nan = first
    assert (step < 40, should_halt, finding.split()[0]) == (True, True, "grad_pathology")
    assert when_the_second_logs_nan == [40, False, "None"]

    run = Run(two_processes / "nan-0/run")
    assert run.status == "halted"
    assert run.events(["kind"]).to_pydict() == {
        "step": [step, step],
        "kind": ["auto_halt", "checkpoint"],
    }
    saved = two_processes.glob(f"nan-0/output/checkpoint-{step}/rng_state_*")
    assert sorted(file.name for file in saved) == ["rng_state_0.pth", "rng_state_1.pth"]
