"""Rollouts of several turns that a collector cuts into batches."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from torchrl_obs import PostTrainingLogger, Run
from torchrl_obs.logger.batch import episodes


def collected(*envs, counted=True):
    """A ``[B, T]`` batch from the rewards of each env's rollouts. ``None`` is for an open end."""
    fields = {"reward": [], "done": [], "step_count": []}
    for rollouts in envs:
        turns = [(r, n == len(rs), n) for rs in rollouts for n, r in enumerate(rs, 1)]
        for name, values in zip(fields, zip(*turns, strict=True), strict=True):
            fields[name].append(
                [value for value, turn in zip(values, turns, strict=True) if turn[0] is not None]
            )
    entries = {name: torch.tensor(rows)[..., None] for name, rows in fields.items()}
    lengths = entries["step_count"][..., 0]
    mask = torch.arange(int(lengths.max())) < lengths[..., None]
    batch = TensorDict({"next": entries, "masks": {"all_assistant_mask": mask}}, lengths.shape)
    return batch if counted else batch.exclude(("next", "step_count"))


def test_a_rollout_over_two_batches_counts_all_its_turns(tmp_path, warned):
    batch = collected([[1, 1, 1, 1]], [[2], [0, 1, 1]])
    with PostTrainingLogger(run_dir=tmp_path, strict=True) as obs:
        first = obs.log_rollouts(batch[:, :2])
        obs.log_rollouts(collected([[9]]))  # An evaluation.
        second = obs.log_rollouts(batch[:, 2:])
    assert (first["rollout/reward_mean"], first["rollout/unfinished"]) == (2, 2)
    assert (second["rollout/reward_max"], second["rollout/reward_min"]) == (4, 2)
    assert second["rollout/seq_length_mean"] == (1 + 2 + 3 + 4 + 1 + 2 + 3) / 7
    assert Run(tmp_path).samples()["reward_total"].to_pylist() == [2, 9, 4, 2]
    assert warned() == []


@pytest.mark.parametrize(
    ("call", "prefix", "counted"),
    [
        ("log_rollouts", "rollout", False),
        ("log_collection_step", "batch", False),
        ("log_collection_step", "batch", True),
    ],
)
def test_the_rest_of_a_rollout_is_left_out_without_proof(warned, call, prefix, counted):
    batch = collected([[1, 1, 1, 1]] * 2, [[1, 1], [3, 4]] * 2, counted=counted)
    log = getattr(PostTrainingLogger(strict=True), call)
    for start in (0, 4):
        log(batch[:, start : start + 2])
        metrics = log(batch[:, start + 2 : start + 4])
        assert (metrics[f"{prefix}/reward_mean"], metrics[f"{prefix}/unfinished"]) == (7, 1)
    [warning] = warned()
    assert "begun in another batch" in warning


def test_a_reset_between_batches_carries_nothing_over(warned):
    obs = PostTrainingLogger(strict=True)
    obs.log_rollouts(collected([[5, 5, None]]))
    assert obs.log_rollouts(collected([[1, 1]]))["rollout/reward_mean"] == 2
    assert warned() == []


def test_two_collectors_in_turn_are_not_mixed_up():
    one, other = collected([[1, 1, 1, 1]]), collected([[5, 5, 5, 5]])
    obs = PostTrainingLogger(strict=True)
    for part in (one[:, :2], other[:, :2], one[:, 2:], other[:, 2:]):
        assert "rollout/reward_mean" not in obs.log_rollouts(part)


def test_a_rollout_past_the_limit_is_left_out(monkeypatch):
    monkeypatch.setattr(episodes, "MAX_CARRIED_TURNS", 3)
    obs = PostTrainingLogger(strict=True)
    *_, last = map(obs.log_rollouts, collected([[1] * 6], [[0, 0], [1] * 4]).split(2, 1))
    assert (last["rollout/reward_mean"], last["rollout/unfinished"]) == (4, 1)


@pytest.mark.parametrize("counted", [False, True])
def test_flat_turns_are_cut_at_done(warned, counted):
    turns = collected([[0, 0, 1], [1]], counted=counted)[0]
    metrics = PostTrainingLogger(strict=True).log_rollouts(turns)
    assert (metrics["rollout/num_rollouts"], metrics["rollout/reward_mean"]) == (2, 1)
    assert warned() == []


@pytest.mark.parametrize(("counted", "expected"), [(True, 3), (False, None)])
def test_the_turns_of_two_envs_in_a_flat_batch_stay_apart(counted, expected):
    batch = collected([[5, 5, None]], [[1, 2]], [[5, 5, None]], counted=counted).reshape(-1)
    metrics = PostTrainingLogger(strict=True).log_rollouts(batch)
    assert metrics.get("rollout/reward_mean") == expected


rollouts = st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=6), min_size=1, max_size=4)


@given(st.lists(rollouts, min_size=1, max_size=3), st.integers(1, 5))
def test_no_way_of_cutting_changes_the_rewards(envs, turns_per_batch):
    longest = max(sum(map(len, env)) for env in envs)
    batch = collected(*[[*env, [0] * (longest - sum(map(len, env))) + [None]] for env in envs])
    obs = PostTrainingLogger(strict=True)
    logged = [obs.log_rollouts(part) for part in batch.split(turns_per_batch, 1)]
    total = sum(m["rollout/num_rollouts"] * m.get("rollout/reward_mean", 0) for m in logged)
    assert sum(m["rollout/num_rollouts"] for m in logged) == sum(map(len, envs))
    assert total == pytest.approx(sum(sum(rollout) for env in envs for rollout in env))
