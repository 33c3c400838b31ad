"""With a run_dir, the logger records all that it logs."""

import json
import math

import pytest
import torch
from batches import Spy, Turn, ragged, with_rewards
from tensordict import TensorDict, lazy_stack, set_list_to_stack
from torch.testing._internal.distributed.fake_pg import FakeStore
from torchrl.data.llm import History

from torchrl_obs import PostTrainingLogger, Recorder, Run


def test_recorded_metrics_equal_returned_ones(tmp_path):
    batch = ragged([Turn(1.0, length=2), Turn(0.0, length=3)])
    returned = []
    with PostTrainingLogger(run_dir=tmp_path, strict=True) as obs:
        for step in (1, 2):
            returned.append(
                {"step": step}
                | obs.log_training_step({"loss": 1 / 3}, step, grad_norm=math.inf)
                | obs.log_rollouts(batch)
                | obs.log_collection_step(batch, policy_version=step)
                | obs.log_policy(-torch.ones(2), torch.zeros(2), None)
                | obs.log_weight_sync(0.1)
            )
    rows = Run(tmp_path).metrics().to_pylist()
    assert [{k: v for k, v in row.items() if v is not None} for row in rows] == returned


def test_config_events_text_and_phases(tmp_path):
    config = {"algorithm": "grpo", "hf_token": "hunter2"}
    with PostTrainingLogger(run_dir=tmp_path, config=config, total_steps=9, strict=True) as obs:
        obs.log_training_step(1.0, 3)
        with obs.phase("train"), obs.phase("optimizer"):
            obs.log_event("checkpoint", message="ckpt-3")
        obs.log_text("history", "hello")
    run = Run(tmp_path)
    info = run.attempts()[0].lead.info
    assert (run.status, info.algorithm, info.total_steps) == ("finished", "grpo", 9)
    assert "hunter2" not in str(run.config)
    assert run.events(["kind", "message"]).to_pylist() == [
        {"step": 3, "kind": "checkpoint", "message": "ckpt-3"},
        {"step": 3, "kind": "history", "message": "hello"},
    ]
    phases = {row["name"]: row for row in run.phases().to_pylist()}
    assert (phases["optimizer"]["parent"], phases["optimizer"]["step"]) == ("train", 3)
    [seconds] = run.metrics()["time/train_s"].to_pylist()
    assert seconds >= phases["train"]["duration_s"]


def test_an_exception_fails_the_run(tmp_path):
    with pytest.raises(RuntimeError), PostTrainingLogger(run_dir=tmp_path):
        raise RuntimeError("CUDA out of memory")
    assert Run(tmp_path).status == "failed"
    assert "CUDA out of memory" in Run(tmp_path).error


def test_a_wrong_argument_starts_no_attempt(tmp_path):
    with pytest.raises(ValueError, match="group_size"):
        PostTrainingLogger(run_dir=tmp_path, group_size=0)
    assert not list(tmp_path.iterdir())


def test_a_resume_keeps_the_checkpoints_own_step(tmp_path):
    for start, stop, value in [(0, 5, 1.0), (3, 4, 2.0)]:
        with PostTrainingLogger(run_dir=tmp_path, start_step=start, strict=True) as obs:
            for step in range(start + 1, stop + 1):
                obs.log_rollouts(with_rewards([value]))
                obs.log_training_step(value, step)
    run = Run(tmp_path)
    assert run.metrics(["training/loss", "rollout/reward_mean"]).to_pydict() == {
        "step": [0, 1, 2, 3, 4],
        "training/loss": [None, 1, 1, 1, 2],
        "rollout/reward_mean": [1, 1, 1, 2, None],
    }
    assert run.samples()["reward_total"].to_pylist() == [1, 1, 1, 2]


@set_list_to_stack(True)
def test_a_rollout_keeps_its_numbers_and_every_turn(tmp_path):
    call = {"name": "add", "arguments": {"a": 1}}
    messages = [
        History(role="system", content="Be brief."),
        History(role="user", content="1 + 1?"),
        History(role="assistant", content="", tool_calls=[call]),
        History(role="tool", content="2"),
        History(role="assistant", content="<think>easy</think>2"),
    ]
    turns = ragged([Turn(0.25, done=False, version=4, group=7), Turn(1.0, length=3, version=5)])
    turns["next", "reward_components", "format"] = torch.tensor([0.25, 0.5])
    turns[1]["history", "full"] = lazy_stack(messages)
    with PostTrainingLogger(run_dir=tmp_path, max_new_tokens=3, strict=True) as obs:
        obs.log_rollouts([turns], step=2)

    [row] = Run(tmp_path).samples().to_pylist(maps_as_pydicts="strict")
    expected = {
        "step": 2,
        "reward_total": 1.25,
        "reward_components": {"format": 0.75},
        "advantage": 0,
        "group_id": "7",
        "completion_len": 3,
        "truncated": True,
        "policy_version": 4,
        "system_text": "Be brief.",
        "prompt_text": "1 + 1?",
        "completion_text": "<think>easy</think>2",
    }
    assert {key: row[key] for key in expected} == expected
    assert [turn["role"] for turn in row["turns"]] == [message.role for message in messages]
    assert json.loads(row["turns"][2]["tool_calls"]) == [call]


@pytest.mark.parametrize(("limit", "kept"), [(8, 8), (None, 40)])
def test_all_numbers_are_kept_and_text_by_whole_groups(limit, kept, tmp_path):
    batch = with_rewards(list(range(40)), query=[f"q{n // 4}" for n in range(40)])
    batch["text", "response"] = "an answer"
    with PostTrainingLogger(run_dir=tmp_path, max_texts_per_step=limit, strict=True) as obs:
        obs.log_rollouts(batch)
    rows = Run(tmp_path).samples().to_pylist()
    with_text = [row for row in rows if not row["text_left_out"]]
    assert [row["reward_total"] for row in rows] == list(range(40))
    assert len(with_text) == kept == 4 * len({row["group_id"] for row in with_text})
    assert (with_text[0]["prompt_text"], with_text[-1]["prompt_text"]) == ("q0", "q9")
    assert len({row["prompt_id"] for row in rows}) == 10


def test_rollouts_that_never_had_text_do_not_claim_to_have_lost_it(tmp_path):
    with PostTrainingLogger(run_dir=tmp_path, max_texts_per_step=1, strict=True) as obs:
        obs.log_rollouts(TensorDict({("next", "reward"): torch.arange(9.0)}, [9]))
    assert not any(Run(tmp_path).samples()["text_left_out"].to_pylist())


def test_a_recorder_of_your_own_is_a_backend(tmp_path):
    with Recorder(tmp_path) as main, Recorder(tmp_path, join=True) as evaluation:
        main.log_step(5, loss=1.0)
        with PostTrainingLogger([Spy(), evaluation], strict=True) as obs:
            obs.log_metrics({"eval/accuracy": 0.5}, step=2)
        assert Run(tmp_path).status == "running"
    assert Run(tmp_path).metrics()["step"].to_pylist() == [2, 5]


def test_a_resume_that_forgot_its_start_step_hides_only_what_it_logs(tmp_path):
    for steps in (range(1, 6), range(4, 5)):
        with PostTrainingLogger(run_dir=tmp_path, strict=True) as obs:
            for step in steps:
                with obs.phase("generate"):
                    obs.log_rollouts(with_rewards([1.0]))
                obs.log_training_step(float(steps.start), step)
    run = Run(tmp_path)
    assert run.metrics(["training/loss"])["training/loss"].to_pylist() == [1, 1, 1, 4]
    assert Run(f"{tmp_path}@2").phases()["step"].to_pylist() == [0]


def test_an_evaluation_job_joins(tmp_path):
    with PostTrainingLogger(run_dir=tmp_path, job_url="https://jobs.example/1") as obs:
        obs.log_training_step(1.0, 100)
    with PostTrainingLogger(run_dir=tmp_path, join=True) as obs:
        obs.log_metrics({"eval/accuracy": 0.5}, step=50)
    [attempt] = Run(tmp_path).attempts()
    assert attempt.lead.info.job_url == "https://jobs.example/1"
    assert Run(tmp_path).metrics()["step"].to_pylist() == [50, 100]


def test_the_rank_is_that_of_torch_distributed(tmp_path):
    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        PostTrainingLogger(run_dir=tmp_path, merge_ranks=False, strict=True).close()
    finally:
        torch.distributed.destroy_process_group()
    assert [writer.info.rank for writer in Run(tmp_path).attempts()[0].writers] == [1]
