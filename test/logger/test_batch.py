"""Small batches whose right values are known."""

import math

import numpy as np
import pytest
import torch
from batches import FLAT_LAYOUTS, TIME_LAYOUTS, Turn, padded, ragged, with_rewards
from tensordict import NonTensorData, TensorDict, lazy_stack, pad_sequence

from torchrl_obs import PostTrainingLogger


def batch_metrics(batch, policy_version=None, **options):
    obs = PostTrainingLogger(strict=True, **options)
    return obs.log_collection_step(batch, policy_version=policy_version)


def token_rewards(*rows):
    return lazy_stack([TensorDict({("next", "reward"): torch.tensor(r)[:, None]}) for r in rows])


@pytest.mark.parametrize("layout", TIME_LAYOUTS)
def test_every_done_ends_a_rollout(layout):
    batch = layout([[Turn(0.0, length=2, version=1), Turn(1.0, length=4, version=2)]] * 8)
    metrics = batch_metrics(batch, policy_version=3)
    assert metrics["batch/num_rollouts"] == 16
    assert metrics["batch/reward_mean"] == 0.5
    assert metrics["batch/seq_length_mean"] == 3
    assert metrics["batch/staleness_mean"] == 1.5


@pytest.mark.parametrize("layout", TIME_LAYOUTS)
def test_reward_is_summed_over_turns(layout):
    metrics = batch_metrics(layout([[Turn(0.0, done=False), Turn(1.0)]] * 8))
    assert (metrics["batch/num_rollouts"], metrics["batch/reward_mean"]) == (8, 1)


@pytest.mark.parametrize("layout", TIME_LAYOUTS)
def test_unfinished_rollouts_are_left_out_and_counted(layout):
    metrics = batch_metrics(layout([[Turn(1.0), Turn(5.0, done=False)]] * 3))
    assert (metrics["batch/unfinished"], metrics["batch/reward_mean"]) == (3, 1)


def test_without_a_done_key_each_row_is_a_rollout():
    batch = TensorDict({("next", "reward"): torch.tensor([[0.0, 1.0]] * 4)}, [4, 2])
    assert batch_metrics(batch)["batch/num_rollouts"] == 8


def test_a_flat_training_batch_ignores_done():
    assert batch_metrics(ragged([Turn(0.0, done=False), Turn(1.0)]))["batch/reward_mean"] == 0.5


def test_a_single_row_is_a_batch():
    metrics = batch_metrics(ragged([Turn(2.0, length=3)])[0])
    assert (metrics["batch/reward_mean"], metrics["batch/seq_length_mean"]) == (2, 3)


@pytest.mark.parametrize("layout", FLAT_LAYOUTS)
def test_length_counts_only_the_response(layout):
    batch = layout([Turn(length=2, prompt_length=5), Turn(length=4)])
    metrics = batch_metrics(batch, max_new_tokens=4)
    assert metrics["batch/seq_length_mean"] == 3
    assert metrics["batch/truncated_frac"] == 0.5


@pytest.mark.parametrize("absent", ["prompt", "response"])
def test_an_attention_mask_needs_only_one_of_the_token_keys(absent):
    batch = padded([Turn(length=2, prompt_length=5), Turn(length=4)]).exclude(("tokens", absent))
    assert batch_metrics(batch)["batch/seq_length_mean"] == 3


def test_padded_responses_with_no_mask_have_no_length(warned):
    metrics = batch_metrics(padded([Turn(1.0, length=2), Turn(length=4)], mask=None))
    assert "batch/seq_length_mean" not in metrics
    assert metrics["batch/reward_mean"] == 0.5
    [warning] = warned()
    assert "mask" in warning


def test_length_is_that_of_the_last_turn():
    mask = torch.tensor([[0, 1, 1, 1, 0, 0, 1, 1, 1, 1, 0]])
    batch = TensorDict({("masks", "all_assistant_mask"): mask}, [1])
    assert batch_metrics(batch)["batch/seq_length_mean"] == 4


def test_a_step_counter_truncation_is_no_token_limit():
    batch = padded([Turn(length=2)]).set(("next", "truncated"), torch.tensor([[True]]))
    assert batch_metrics(batch, max_new_tokens=8)["batch/truncated_frac"] == 0


@pytest.mark.parametrize("rows", [([1.0, 1.0, 1.0], [0.0]), ([0.0, 0.0, 1.0], [0.0, 0.0])])
def test_token_rewards_weigh_rollouts_equally(rows):
    assert batch_metrics(token_rewards(*rows))["batch/reward_mean"] == 0.5


@pytest.mark.parametrize(("reduction", "expected"), [("sum", 6), ("mean", 2), ("last", 3)])
def test_reward_reduction(reduction, expected):
    metrics = batch_metrics(token_rewards([1.0, 2.0, 3.0]), reward_reduction=reduction)
    assert metrics["batch/reward_mean"] == expected


def test_reward_reduction_overrides_the_last_token_rule():
    metrics = batch_metrics(token_rewards([0.0, 0.0, 3.0]), reward_reduction="mean")
    assert metrics["batch/reward_mean"] == 1


def test_token_rewards_that_match_no_tokens_are_refused(warned):
    batch = padded([Turn(length=2), Turn(length=4)]).set(("next", "reward"), torch.ones(2, 5))
    metrics = PostTrainingLogger().log_collection_step(batch)
    assert "batch/reward_mean" not in metrics
    assert metrics["batch/seq_length_mean"] == 3
    [warning] = warned()
    assert "5 values" in warning


def test_std_survives_a_large_mean():
    metrics = batch_metrics(with_rewards([1000.01, 999.99]))
    assert metrics["batch/reward_std"] == pytest.approx(0.01414, abs=1e-5)


@pytest.mark.parametrize("missing", [math.nan, math.inf, None])
def test_missing_rewards_are_left_out_and_counted(missing):
    metrics = batch_metrics(with_rewards([0.5, missing, 0.7]))
    assert metrics["batch/reward_mean"] == pytest.approx(0.6)
    assert metrics["batch/reward_missing"] == 1


def test_a_row_without_the_key_has_a_missing_reward():
    batch = ragged([Turn(0.5), Turn(9.0), Turn(0.7)])
    del batch[1]["next", "reward"]
    metrics = batch_metrics(batch)
    assert metrics["batch/reward_mean"] == pytest.approx(0.6)
    assert metrics["batch/reward_missing"] == 1


def test_nan_advantages_are_counted():
    metrics = batch_metrics(with_rewards([0, 0, 0, 0], advantage=[math.nan, math.nan, 1, -1]))
    assert (metrics["batch/advantage_missing"], metrics["batch/advantage_mean"]) == (2, 0)


def test_one_reward_has_no_std():
    assert "batch/reward_std" not in batch_metrics(with_rewards([1.0]))


@pytest.mark.parametrize("empty", [padded([Turn()])[:0], TensorDict(batch_size=[0, 2]), [], None])
def test_an_empty_batch_has_no_keys(empty, warned):
    assert batch_metrics(empty) == {}
    assert PostTrainingLogger(strict=True).log_rollouts(empty) == {}
    assert warned() == []


def test_reward_components_get_keys():
    batch = with_rewards([1.0, 0.0])
    batch["next", "reward_components", "format"] = torch.tensor([1.0, 0.5])
    batch["next", "reward_think"] = torch.tensor([[[0.0]], [[0.5]]])
    batch["next", "reward_note"] = "not a number"
    metrics = batch_metrics(batch)
    assert {key: value for key, value in metrics.items() if "reward/" in key} == {
        "batch/reward/format_mean": 0.75,
        "batch/reward/think_mean": 0.25,
    }


def test_uuid_versions_cost_only_staleness(warned):
    batch = ragged([Turn(1.0, length=3)] * 2)
    for row in batch.unbind(0):
        row["next", "policy_version"] = NonTensorData("9f1c")
    obs = PostTrainingLogger()
    for _ in range(2):
        metrics = obs.log_collection_step(batch, policy_version="77aa")
    assert (metrics["batch/reward_mean"], metrics["batch/seq_length_mean"]) == (1, 3)
    assert not [key for key in metrics if "staleness" in key or "version" in key]
    [warning] = warned()
    assert "strings" in warning


def test_staleness_uses_the_version_after_generation():
    batch = padded([Turn(version=4), Turn(version=2)]).set("policy_version", torch.zeros(2))
    metrics = batch_metrics(batch, policy_version=torch.tensor(5))
    assert metrics["batch/staleness_mean"] == 2
    assert metrics["batch/staleness_max"] == 3
    assert metrics["batch/policy_version_min"] == 2
    assert metrics["inference/policy_version"] == 5


def test_set_keys_takes_nested_keys_and_restores_defaults():
    batch = with_rewards([0.0, 0.0]).set(("next", "judge", "score"), torch.tensor([1.0, 2.0]))
    obs = PostTrainingLogger(strict=True)
    obs.set_keys(reward=("next", ("judge", "score")))
    assert obs.log_rollouts(batch)["rollout/reward_mean"] == 1.5
    obs.set_keys(reward=None)
    assert obs.log_rollouts(batch)["rollout/reward_mean"] == 0


def test_set_keys_refuses_unknown_names_and_bad_keys():
    with pytest.raises(ValueError, match="rewrad"):
        PostTrainingLogger().set_keys(rewrad="score")
    with pytest.raises(TypeError, match="tuple of strings"):
        PostTrainingLogger().set_keys(reward=["next", "score"])


@pytest.mark.parametrize("keys", [{}, {"reward": "scores"}])
def test_a_reward_that_is_not_found_is_reported(keys, warned):
    obs = PostTrainingLogger()
    obs.set_keys(**keys)
    obs.log_rollouts({"score": [1.0]})
    [warning] = warned()
    assert "set_keys(reward=" in warning


def test_numpy_columns_and_scalars():
    rows = [{"group_id": np.int64(3), "next": {"reward": np.float32(r)}} for r in (1, 2)]
    columns = {"group_id": np.array([3, 3]), "next": {"reward": np.array([1, 2])}}
    for rollouts in (rows, columns):
        metrics = PostTrainingLogger(strict=True).log_rollouts(rollouts)
        assert metrics["rollout/reward_mean"] == 1.5
        assert metrics["rollout/zero_variance_group_frac"] == 0


def test_columns_of_unequal_length_are_refused(warned):
    metrics = PostTrainingLogger().log_rollouts({"next": {"reward": [1, 2]}, "advantage": [1] * 4})
    assert "rollout/advantage_mean" not in metrics
    [warning] = warned()
    assert "4 rows" in warning


def test_ragged_rows_that_were_padded_later_have_no_length(warned):
    rows = ragged([Turn(length=2, prompt_length=4), Turn(length=4)]).select("tokens", "masks")
    batch = pad_sequence(rows.unbind(0)).set(("next", "reward"), torch.ones(2))
    assert "batch/seq_length_mean" not in batch_metrics(batch)
    assert len(warned()) == 1


def test_padding_stays_padding_when_a_dense_batch_is_stacked_lazily():
    dense = padded([Turn(length=2), Turn(length=4)], mask=None)
    assert "batch/seq_length_mean" not in batch_metrics(lazy_stack(dense.unbind(0)))


def test_rows_of_mixed_types():
    batch = {"next": {"reward": [torch.tensor([0, 0, 0]), torch.tensor([0, 0.5])]}}
    assert batch_metrics(batch)["batch/reward_mean"] == 0.25


def test_a_tensordict_of_columns_needs_no_batch_size():
    batch = TensorDict({("next", "reward"): torch.tensor([0.0, 0, 0, 1])})
    assert batch_metrics(batch)["batch/reward_mean"] == 0.25


@pytest.mark.parametrize("column", [[None, 0.5], np.float32([0.25, 0.75])])
def test_a_component_in_any_form(column):
    metrics = batch_metrics({"next": {"reward": [0, 0], "reward_think": column}})
    assert metrics["batch/reward/think_mean"] == 0.5


def test_a_done_for_each_token():
    done = torch.tensor([[[False, False], [False, True]]])
    batch = TensorDict({"next": {"reward": torch.ones(1, 2), "done": done}}, [1, 2])
    assert batch_metrics(batch)["batch/reward_mean"] == 2
