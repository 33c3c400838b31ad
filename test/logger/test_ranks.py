"""Real gloo ranks, in processes of their own. ``rank_worker.py`` has what they do."""

import functools
import math
import os
import pickle
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import rank_worker
import torch
from rank_worker import MASK, OPTIONS, SCORES, log_everything

from torchrl_obs import PostTrainingLogger, Run


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A function that gives what each rank saw in a scenario."""

    @functools.cache
    def run(world):
        folder = tmp_path_factory.mktemp(f"{world}-ranks")
        # A TCPStore would listen on every interface. Three ranks use a FileStore.
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = 0 if world == 3 else server.getsockname()[1]
            arguments = [str(value) for value in (world, folder, port, server.fileno())]
            processes = [
                subprocess.Popen(
                    [sys.executable, rank_worker.__file__, str(rank), *arguments],
                    env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
                    pass_fds=[server.fileno()],
                )
                for rank in range(world)
            ]
        try:
            assert [process.wait(300) for process in processes] == [0] * world
        finally:
            for process in processes:
                process.kill()
        return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(world)]

    return lambda world, scenario: [SimpleNamespace(**seen[scenario]) for seen in run(world)]


def once_each(calls, step=None):
    pairs = [pair for at, metrics in calls if step in (at, None) for pair in metrics.items()]
    pairs = [(name, value) for name, value in pairs if name != "ranks/merged"]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def curve(calls, name):
    return sorted((step, metrics[name]) for step, metrics in calls if name in metrics)


def merged_ranks(calls, name):
    return sorted((step, metrics["ranks/merged"]) for step, metrics in calls if name in metrics)


def assert_whole_batch(metrics):
    expected = log_everything(PostTrainingLogger(**OPTIONS), slice(None))
    assert expected["rollout/zero_variance_group_frac"] == 1 / 3
    del expected["buffer/utilization"]  # A rank with no rows still has a slot.
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-12)


def ddp_gradients(world):
    return pytest.approx([step * (world + 1) / 2 for step in (1, 2, 3)])


@pytest.mark.parametrize("world", [2, 3])
def test_ranks_give_what_one_process_gives(job, world):
    first, *others = job(world, "whole_batch")
    [recorded] = Run(first.run_dir).metrics(steps=1).to_pylist()
    returned, _ = first.result
    for metrics in (once_each(first.calls), recorded, returned):
        assert_whole_batch(metrics)
    assert recorded["ranks/merged"] == world
    for rank in (first, *others):
        assert (rank.warnings, rank.result[1]) == ([], 0)
    for rank in others:
        assert (rank.calls, rank.run_dir.exists()) == ([], False)


@pytest.mark.parametrize("world", [2, 3])
def test_each_ranks_phases_events_and_rollouts_are_kept(job, world):
    first = job(world, "whole_batch")[0]
    run, metrics = Run(first.run_dir), once_each(first.calls)
    phases = run.phases().sort_by("rank").to_pydict()
    assert phases["process"] == [f"rank {rank}" for rank in range(world)]
    assert metrics["time/generate_s"] == pytest.approx(sum(phases["duration_s"]) / world)
    assert run.metrics(steps=0)["time/generate_s"][0].as_py() == pytest.approx(
        metrics["time/generate_s"]
    )
    assert (metrics["lr"], metrics["memory_max"], metrics["only_on_1"]) == (0.1, world - 1, 1)
    messages = sorted(run.events()["message"].to_pylist())
    assert messages == ["alike on all", *(f"on {rank}" for rank in range(world))]

    rollouts = run.samples().sort_by("advantage").to_pydict()
    assert rollouts["completion_text"] == [f"reply {n} \\ud800" for n in range(12)]
    assert rollouts["group_id"] == [str(n // 4) for n in range(12)]
    assert rollouts["rank"] == {2: [0] * 9 + [1] * 3, 3: [0] * 2 + [2] * 10}[world]
    assert {writer.status for writer in run.attempts()[0].writers} == {"finished"}


@pytest.mark.parametrize("world", [2, 3])
def test_logging_on_rank_0_only(job, world):
    first, *others = job(world, "only_rank_0_logs")
    assert all(rank.result[0] == ddp_gradients(world) for rank in (first, *others))
    assert first.result[1] == 6, "nothing waits for close()"
    assert merged_ranks(first.calls, "training/loss") == [(1, 1), (2, 1), (3, 1)]
    [warning] = first.warnings
    assert f"cover 1 of {world} ranks" in warning


def test_a_logger_on_rank_0_only(job):
    first, second = job(2, "only_rank_0_has_a_logger")
    assert first.result == second.result == ddp_gradients(2)
    assert merged_ranks(first.calls, "training/loss") == [(1, 1), (2, 1), (3, 1)]
    assert len(first.warnings) == 1


@pytest.mark.parametrize("world", [2, 3])
def test_a_metric_that_fails_on_one_rank(job, world):
    first, second, *others = job(world, "one_rank_fails")
    assert all(rank.result == ddp_gradients(world) for rank in (first, second, *others))
    assert merged_ranks(first.calls, "rollout/reward_mean") == [
        (1, world),
        (2, world - 1),
        (3, world),
    ]
    assert dict(curve(first.calls, "rollout/reward_mean"))[2] == {2: 0, 3: 1}[world]
    assert dict(curve(first.calls, "policy/kl_to_sampling"))[2] == pytest.approx(math.e - 2)
    assert len({value for _, value in curve(first.calls, "policy/log_prob_mean")}) == 1
    assert (len(first.warnings), len(second.warnings)) == (1, 2)
    assert "A str is not a batch" in second.warnings[0]


def test_a_skipped_call_does_not_shift_later_ones(job):
    first, second = job(2, "one_rank_skips_a_call")
    assert first.result == second.result == ddp_gradients(2)
    assert curve(first.calls, "training/loss") == [(1, 0.5), (2, 0.0), (3, 0.5)]
    assert merged_ranks(first.calls, "training/loss") == [(1, 2), (2, 1), (3, 2)]


def test_a_late_rank_is_merged_after_the_call_has_returned(job):
    first, _ = job(2, "one_rank_is_late")
    assert (curve(first.calls, "rollout/reward_mean"), first.warnings) == ([(1, 0), (2, 3)], [])


def test_ranks_that_do_not_know_the_step_are_matched_in_order(job):
    first, _ = job(2, "only_rank_0_knows_the_step")
    assert curve(first.calls, "rollout/reward_mean") == [(0, 5.5), (5, 6.5)]


def test_the_backend_may_be_on_another_rank(job):
    first, last = job(2, "the_last_rank_has_the_backend")
    assert first.result["training/loss"] == 0.5
    assert curve(last.calls, "training/loss") == [(1, 0.5)]
    assert Run(last.run_dir).metrics()["training/loss"].to_pylist() == [0.5]


def test_posts_may_be_larger_than_a_store_takes(job):
    first, second = job(2, "long_texts")
    texts = Run(first.run_dir).samples()["completion_text"].to_pylist()
    assert sorted((text[0], len(text)) for text in texts) == [(r, 5 << 20) for r in "0011"]
    assert first.warnings == second.warnings == []


def test_the_run_has_the_error_of_another_rank(job):
    first, _ = job(2, "one_rank_crashes")
    assert "rank 1 failed: MemoryError: out of memory" in Run(first.run_dir).error


@pytest.mark.parametrize("world", [2, 3])
def test_dtensors(job, world):
    ranks, alone = job(world, "dtensors"), PostTrainingLogger()
    batch = {"next": {"reward": torch.arange(12.0)}}
    expected = {
        "training/replicated": 2,
        "training/summed": world * (world + 1) / 2,
        "training/averaged": (world + 1) / 2,
        "training/sharded": 2,
        "training/grad_norm": torch.arange(12.0).norm().item(),
        **alone.log_policy(SCORES[0], SCORES[1], MASK),
        **alone.log_rollouts(batch),
        **alone.log_collection_step(batch),
    }
    metrics = once_each(ranks[0].calls)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert [(rank.result, rank.warnings) for rank in ranks] == [(0, [])] * world


def test_a_rank_outside_the_group_adds_only_its_own_names(job):
    first = job(3, "a_rank_outside_the_group")[0]
    assert_whole_batch(metrics := once_each(first.calls))
    run = Run(first.run_dir)
    assert (metrics["judge/calls"], len(run.samples()), first.warnings) == (9, 12, [])
    assert sorted(run.phases()["rank"].to_pylist()) == [0, 1, 2]


def test_tensor_parallel_copies_count_once(job):
    first, *others = job(4, "tensor_parallel")
    assert_whole_batch(once_each(first.calls, step=1))
    assert curve(first.calls, "training/over_tp") == [(2, (11 + 1100) / 2)]
    run = Run(first.run_dir)
    assert (len(run.samples()), sorted(run.phases()["rank"].to_pylist())) == (12, [0, 1, 2, 3])
    assert not any(rank.calls or rank.warnings for rank in others)


def test_a_group_is_found_by_its_prompt_under_any_padding(job):
    metrics = once_each(job(2, "prompts_padded_by_each_rank")[0].calls)
    assert metrics["rollout/group_reward_std_mean"] == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("world", [2, 3])
def test_all_ranks_halt_at_one_step(job, world):
    first, *others = job(world, "halting")
    step, finding = first.result
    assert (60 < step < 150, step % 3, finding.split()[0]) == (True, 0, "grad_pathology")
    assert all((rank.result, rank.warnings) == (first.result, []) for rank in others)
    run = Run(first.run_dir)
    assert run.events(["kind"]).to_pylist() == [{"step": step, "kind": "auto_halt"}]
    assert run.status == "halted"


def test_a_name_of_one_rank_goes_out_at_once_and_a_late_value_is_kept(job):
    first, second = job(2, "own_names_on_rank_0_only")
    assert (first.result, first.warnings, second.warnings) == (3, [], [])
    assert curve(first.calls, "eval/accuracy") == [(1, 0), (1, 1), (2, 0), (3, 0)]
    assert curve(first.calls, "lr") == [(1, 0.1), (2, 0.1), (3, 0.1)]


def test_ranks_may_count_their_groups_from_0(job):
    first, _ = job(2, "ranks_count_groups_from_0")
    assert once_each(first.calls)["rollout/zero_variance_group_frac"] == 1
    assert len(set(Run(first.run_dir).samples()["group_id"].to_pylist())) == 4


def test_sigterm_publishes_what_was_held_back(job):
    assert job(2, "rank_0_is_terminated")[0].result == ("cancelled", [1, 2])


def test_a_process_group_must_be_one():
    with pytest.raises(TypeError, match="process_group must be"):
        PostTrainingLogger(process_group=[0, 1])
