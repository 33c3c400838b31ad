import copy
import math
import multiprocessing
import pickle
from statistics import fmean

import pytest
import torch
from batches import Turn, dense_over_time, padded, ragged, stacked_over_envs, with_rewards
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import NonTensorData
from torchrl.data import (
    LazyStackStorage,
    LazyTensorStorage,
    ListStorage,
    ReplayBuffer,
    TensorDictMaxValueWriter,
)
from torchrl.envs import RewardScaling
from torchrl.objectives.llm import MCAdvantage

from torchrl_obs import PostTrainingLogger, TrackedReplayBuffer

both_buffers = pytest.mark.parametrize("buffer_class", [ReplayBuffer, TrackedReplayBuffer])


def buffer_metrics(buffer, obs=None):
    obs = obs or PostTrainingLogger(strict=True)
    metrics = obs.log_collection_step(None, replay_buffer=buffer, policy_version=9)
    return {k.removeprefix("buffer/"): v for k, v in metrics.items() if k.startswith("buffer/")}


@both_buffers
@pytest.mark.parametrize(
    ("storage", "layout"),
    [(LazyStackStorage, ragged), (ListStorage, ragged), (LazyTensorStorage, padded)],
)
def test_every_buffer_key(buffer_class, storage, layout):
    batch = layout([Turn(1.0, length=2, version=3), Turn(0.0, length=4, version=8)], "repeated")
    batch["next", "step_count"] = torch.tensor([[1], [4]])
    batch["next", "kl_penalty"] = torch.tensor([0.5, 1.0])
    buffer = buffer_class(storage=storage(8))
    buffer.extend(batch)
    assert buffer_metrics(buffer) == {
        "size": 2,
        "write_count": 2,
        "utilization": 0.25,
        "reward_mean": 0.5,
        "seq_length_mean": 3,
        "step_count_mean": 2.5,
        "kl_penalty_to_ref_mean": 0.75,
        "staleness_mean": 3.5,
        "staleness_max": 6,
    }


@both_buffers
def test_an_empty_buffer_has_only_counters(buffer_class):
    metrics = buffer_metrics(buffer_class(storage=LazyStackStorage(4), delayed_init=True))
    assert metrics == {"size": 0, "write_count": 0, "utilization": 0}


@both_buffers
@pytest.mark.parametrize(
    ("storage", "layout"), [(LazyStackStorage, ragged), (LazyTensorStorage, padded)]
)
def test_consumed_rows_do_not_count(buffer_class, storage, layout):
    buffer = buffer_class(storage=storage(8), consume_after_n_samples=1)
    left = []
    for written, sampled in [([1, 2, 4], 1), ([], 1), ([8], 1), ([], 1)]:
        if written:
            buffer.extend(layout([Turn(float(n), version=n) for n in written], "repeated"))
        left += written
        for version in buffer.sample(sampled)["next", "policy_version"].flatten().tolist():
            left.remove(version)
        metrics = buffer_metrics(buffer)
        assert metrics["size"] == len(left)
        assert metrics.get("reward_mean") == (fmean(left) if left else None)
        assert metrics.get("staleness_max") == (9 - min(left) if left else None)


def test_consumed_rows_of_a_remote_buffer_give_a_warning_and_no_wrong_mean(warned):
    buffer = ReplayBuffer(storage=LazyStackStorage(8), consume_after_n_samples=1)
    buffer.extend(ragged([Turn(0.0), Turn(1.0)], "repeated"))
    buffer.sample(1)

    class Remote:
        stats, __getitem__ = buffer.stats, buffer.__getitem__

    metrics = buffer_metrics(Remote(), PostTrainingLogger())
    assert (metrics["size"], "reward_mean" in metrics) == (1, False)
    [warning] = warned()
    assert "TrackedReplayBuffer" in warning


@both_buffers
def test_rates_per_write(buffer_class):
    buffer = buffer_class(storage=LazyTensorStorage(8))
    buffer.extend(torch.arange(4))
    obs = PostTrainingLogger(strict=True)
    obs.log_training_step(1.0, 6, gradient_accumulation_steps=3)
    metrics = obs.log_collection_step(None, replay_buffer=buffer)
    assert metrics["throughput/gradient_steps_per_write"] == 1.5
    assert metrics["throughput/optim_steps_per_write"] == 0.5


class CountsReads(LazyStackStorage):
    reads = 0

    def _get_list(self, index):
        self.reads += len(index)
        return super()._get_list(index)

    def _get_slice(self, index):
        self.reads += len(self)
        return super()._get_slice(index)


def test_tracked_statistics_read_each_row_once_at_its_write():
    storage = CountsReads(50)
    buffer = TrackedReplayBuffer(storage=storage)
    buffer.extend(ragged([Turn(9.0)] * 10))
    buffer.empty()
    buffer.extend(ragged([Turn(1.0)] * 50))
    buffer.add(ragged([Turn(0.0)])[0])
    buffer[7] = ragged([Turn(0.0)])[0]
    assert storage.reads == 62
    assert buffer_metrics(buffer)["reward_mean"] == 48 / 50
    assert storage.reads == 62


turns = st.builds(
    Turn,
    reward=st.sampled_from([0.0, 0.35, 1e30, math.nan]),
    length=st.integers(1, 6),
    version=st.integers(0, 9),
)
operations = st.tuples(
    st.sampled_from(["extend", "add", "assign", "assign all", "empty", "reload", "pickle", "look"]),
    st.lists(turns, min_size=1, max_size=7),
)


@settings(max_examples=80)
@given(st.lists(operations, max_size=10))
def test_tracked_statistics_follow_any_sequence_of_changes(script):
    def check():
        rewards = [turn.reward for turn in held.values() if not math.isnan(turn.reward)]
        expected = {"reward_mean": fmean(rewards)} if rewards else {}
        if held:
            expected["seq_length_mean"] = fmean(turn.length for turn in held.values())
            expected["staleness_mean"] = fmean(9 - turn.version for turn in held.values())
            expected["staleness_max"] = max(9 - turn.version for turn in held.values())
        metrics = buffer_metrics(buffer)
        assert metrics["size"] == len(held)
        assert {k: v for k, v in metrics.items() if "_m" in k} == pytest.approx(expected)

    capacity, held, cursor = 5, {}, 0
    buffer = TrackedReplayBuffer(storage=LazyStackStorage(capacity))
    for operation, rows in script:
        if operation in ("extend", "add"):
            rows = rows if operation == "extend" else rows[:1]
            buffer.extend(ragged(rows)) if operation == "extend" else buffer.add(ragged(rows)[0])
            for turn in rows:
                held[cursor], cursor = turn, (cursor + 1) % capacity
        elif operation == "assign" and held:
            slot = len(rows) % len(held)
            buffer[slot], held[slot] = ragged(rows)[0], rows[0]
        elif operation == "assign all" and held:
            held = dict.fromkeys(held, rows[0])
            buffer[torch.arange(len(held))] = ragged(list(held.values()))
        elif operation == "empty":
            buffer.empty()
            held, cursor = {}, 0
        elif operation == "reload":
            state = copy.deepcopy(buffer.state_dict())
            buffer = TrackedReplayBuffer(storage=LazyStackStorage(capacity))
            buffer.extend(ragged(rows))
            buffer.stats()
            buffer.load_state_dict(state)
        elif operation == "pickle":
            buffer = pickle.loads(pickle.dumps(buffer))
        elif operation == "look":
            check()
    check()


def tracked(rewards, storage=LazyTensorStorage, **options):
    buffer = TrackedReplayBuffer(storage=storage(4), **options)
    buffer.extend(with_rewards(rewards))
    buffer.stats()
    return buffer


def test_saving_and_loading(tmp_path):
    tracked([1.0, 2.0]).dumps(tmp_path)
    buffer = tracked([9.0])
    buffer.loads(tmp_path)
    buffer.extend(with_rewards([6.0]))
    assert buffer.stats()["reward_mean"] == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda buffer: buffer.set_(("next", "reward"), torch.tensor([5.0, 2.0])),
        lambda buffer: buffer.__setitem__(slice(0, 1), with_rewards([5.0])),
        lambda buffer: buffer.storage.set(0, with_rewards([5.0])[0], set_cursor=False),
        lambda buffer: buffer.set_storage(tracked([5.0, 2.0]).storage),
    ],
)
def test_other_ways_to_change_the_storage(change):
    buffer = tracked([1.0, 2.0])
    change(buffer)
    assert buffer.stats()["reward_mean"] == 3.5


def test_assigning_to_a_key():
    buffer = tracked([1.0, 2.0], LazyStackStorage)
    buffer["next", "reward"] = torch.tensor([5.0, 2.0])
    assert buffer.stats()["reward_mean"] == buffer["next", "reward"].mean() == 3.5


def test_a_write_by_another_process():
    buffer = tracked([1.0], shared=True)
    buffer.storage._share_memory_()
    child = multiprocessing.get_context("fork").Process(
        target=buffer.extend, args=(with_rewards([3.0]),)
    )
    child.start()
    child.join()
    assert buffer.stats()["reward_mean"] == 2


def test_a_writer_that_rejects_rows():
    buffer = tracked([4.0, 5.0, 6.0, 7.0], writer=TensorDictMaxValueWriter(("next", "reward")))
    buffer.extend(with_rewards([1.0, 10.0]))
    assert buffer.stats()["reward_mean"] == 7


def test_rows_that_a_transform_holds_back_do_not_count():
    buffer = TrackedReplayBuffer(storage=LazyStackStorage(8), transform=MCAdvantage(grpo_size=2))
    buffer.extend(ragged([Turn(1.0)]).set("query", "a"))
    assert "reward_mean" not in buffer.stats()
    buffer.extend(ragged([Turn(0.0)]).set("query", "a"))
    assert buffer.stats()["reward_mean"] == 0.5


@both_buffers
@pytest.mark.parametrize(
    ("storage", "layout"),
    [
        (lambda: LazyStackStorage(2), stacked_over_envs),
        (lambda: LazyTensorStorage(2), dense_over_time),
        (lambda: LazyTensorStorage(8, ndim=2), dense_over_time),
    ],
)
def test_slots_that_hold_whole_trajectories(buffer_class, storage, layout):
    buffer = buffer_class(storage=storage(), dim_extend=0)
    buffer.extend(layout([[Turn(1.0, done=False), Turn(2.0)], [Turn(0.0), Turn(3.0)]]))
    assert buffer_metrics(buffer)["reward_mean"] == 2


@both_buffers
def test_the_loggers_keys_apply_to_the_buffer(buffer_class):
    buffer = buffer_class(storage=LazyTensorStorage(4))
    buffer.extend(with_rewards([0.0, 0.0], score=[1.0, 2.0]))
    obs = PostTrainingLogger(strict=True)
    assert buffer_metrics(buffer, obs)["reward_mean"] == 0
    obs.set_keys(reward="score")
    assert buffer_metrics(buffer, obs)["reward_mean"] == 1.5
    obs.set_keys(reward=None)
    assert buffer_metrics(buffer, obs)["reward_mean"] == 0


def test_a_buffer_with_keys_of_its_own():
    buffer = TrackedReplayBuffer(storage=LazyTensorStorage(4))
    buffer.set_keys(reward="score")
    buffer.extend(with_rewards([0.0, 0.0], score=[1.0, 2.0]))
    assert buffer_metrics(buffer)["reward_mean"] == buffer.stats()["reward_mean"] == 1.5
    assert buffer_metrics(buffer, PostTrainingLogger(reward_reduction="sum"))["reward_mean"] == 1.5


@both_buffers
def test_uuid_versions_give_one_warning_in_all(buffer_class, warned):
    batch = with_rewards([1.0]).set(("next", "policy_version"), NonTensorData("9f1c"))
    buffer = buffer_class(storage=LazyStackStorage(4))
    buffer.extend(batch)
    metrics = PostTrainingLogger().log_collection_step(
        batch, replay_buffer=buffer, policy_version="77aa"
    )
    assert metrics["buffer/reward_mean"] == 1
    assert len(warned()) == 1


def test_an_unreadable_row_does_not_fail_its_write(warned):
    buffer = tracked(["high"], LazyStackStorage)
    assert len(buffer) == 1
    [warning] = warned()
    assert "buffer/reward" in warning


@both_buffers
def test_no_transform_runs_for_the_statistics(buffer_class):
    doubling = RewardScaling(0.0, 2.0, in_keys=[("next", "reward")])
    buffer = buffer_class(storage=LazyStackStorage(4), transform=doubling)
    buffer.extend(ragged([Turn(1.0)]))
    assert [buffer_metrics(buffer)["reward_mean"] for _ in range(3)] == [1, 1, 1]


@both_buffers
def test_trajectories_of_unequal_length(buffer_class):
    buffer = buffer_class(storage=LazyStackStorage(4))
    buffer.extend([ragged([Turn(1.0, done=False)] * n + [Turn(1.0)]) for n in (1, 2)])
    metrics = PostTrainingLogger(strict=True).log_collection_step(buffer[:], replay_buffer=buffer)
    assert metrics["buffer/reward_mean"] == metrics["batch/reward_mean"] == 2.5


def test_a_buffer_that_shows_only_stats_and_items_is_scanned():
    class Remote:
        def stats(self):
            return {"size": 2}

        def __getitem__(self, index):
            return with_rewards([1.0, 2.0])[index]

    assert buffer_metrics(Remote()) == {"size": 2, "reward_mean": 1.5}


def test_rows_written_before_the_logger_brought_its_keys_give_no_warning(warned):
    buffer = TrackedReplayBuffer(storage=LazyTensorStorage(4))
    buffer.extend(padded([Turn(length=1), Turn(length=3)]).rename_key_("masks", "mine"))
    obs = PostTrainingLogger()
    obs.set_keys(attention_mask=("mine", "all_attention_mask"))
    assert buffer_metrics(buffer, obs)["seq_length_mean"] == 2
    assert warned() == []


def test_a_strict_logger_raises_what_went_wrong_at_a_write():
    buffer = TrackedReplayBuffer(storage=LazyStackStorage(4))
    buffer.extend(with_rewards(["high"]))
    with pytest.raises(ValueError, match="buffer/reward"):
        buffer_metrics(buffer)
