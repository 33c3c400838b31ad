import math

import pytest
import torch
from batches import FLAT_LAYOUTS, Turn, ragged, with_rewards

from torchrl_obs import PostTrainingLogger

ZERO_VARIANCE = "rollout/zero_variance_group_frac"


def rollout_metrics(batch, **options):
    return PostTrainingLogger(strict=True, **options).log_rollouts(batch)


@pytest.mark.parametrize("rewards", ["scalar", "repeated"])
@pytest.mark.parametrize("layout", FLAT_LAYOUTS)
def test_equal_rewards_have_exactly_no_variance(layout, rewards):
    metrics = rollout_metrics(layout([Turn(0.35, length=n + 1) for n in range(7)], rewards))
    assert metrics[ZERO_VARIANCE] == 1
    assert metrics["rollout/group_reward_std_mean"] == 0
    assert metrics["rollout/reward_std"] == 0


@pytest.mark.parametrize(
    "groups", [{"group_id": [0, 1, 0, 1]}, {"group_id": list("abab")}, {"query": list("abab")}]
)
def test_groups_can_be_equal_while_the_batch_varies(groups):
    metrics = rollout_metrics(with_rewards([0, 1, 0, 1], **groups))
    assert metrics[ZERO_VARIANCE] == 1
    assert metrics["rollout/reward_std"] > 0


def test_large_group_ids_stay_apart():
    batch = with_rewards([0, 0, 1, 1]).set("group_id", torch.tensor([0, 0, 1, 1]) + 2**60)
    assert rollout_metrics(batch)[ZERO_VARIANCE] == 1


def test_a_prompt_drawn_twice_makes_two_groups():
    batch = with_rewards([0, 0, 1, 1], query=list("aaaa"))
    assert rollout_metrics(batch, group_size=2)[ZERO_VARIANCE] == 1


def test_fragments_and_groups_with_a_missing_reward_are_left_out():
    batch = with_rewards([0, 1, 0, 5, 5, 1, 1, math.nan], query=list("aaabbccc"))
    assert rollout_metrics(batch, group_size=3)[ZERO_VARIANCE] == 0


def test_pass_rates():
    batch = with_rewards([0, 0, 0, 0.5, 1, 1], group_id=[0, 0, 1, 1, 2, 2])
    metrics = rollout_metrics(batch, success_threshold=0.5)
    assert metrics["rollout/pass_at_1"] == 0.5
    assert metrics["rollout/pass_at_k"] == pytest.approx(2 / 3)


def test_a_training_batch_has_groups_only_when_all_are_known_to_be_whole():
    def group_keys(ids, **options):
        batch = with_rewards([0.0] * len(ids), group_id=ids)
        metrics = PostTrainingLogger(strict=True, **options).log_collection_step(batch)
        return [key for key in metrics if "group" in key]

    assert group_keys([0, 0, 1, 1]) == []
    assert group_keys([0, 0, 1, 2], group_size=2) == []
    assert "batch/zero_variance_group_frac" in group_keys([0, 1, 1, 0], group_size=2)


def test_a_group_size_that_matches_no_group_is_reported(warned):
    assert ZERO_VARIANCE not in rollout_metrics(with_rewards([0, 1], query=["a"] * 2), group_size=8)
    [warning] = warned()
    assert "group_size" in warning


def kl_shaped():
    batch = ragged([Turn(1.0, length=2), Turn(1.0, length=3)], "repeated")
    for row in batch.unbind(0):
        row["next", "kl_penalty"] = torch.ones_like(row["next", "reward"]).cumsum(0)
        row["next", "reward"] -= 0.1 * row["next", "kl_penalty"]
    return batch


def test_a_shaped_reward_alone_gives_no_group_statistics(warned):
    metrics = PostTrainingLogger(success_threshold=1).log_rollouts(kl_shaped())
    assert not [key for key in metrics if "group" in key or "pass" in key]
    assert "rollout/reward_mean" in metrics
    [warning] = warned()
    assert "task_reward" in warning


def test_the_task_reward_decides_the_groups():
    metrics = rollout_metrics(kl_shaped().set(("next", "task_reward"), torch.ones(2)))
    assert (metrics[ZERO_VARIANCE], metrics["rollout/task_reward_mean"]) == (1, 1)


def test_a_kl_penalty_that_was_not_added_to_the_reward_is_harmless():
    batch = with_rewards([1, 1], group_id=[0, 0]).set(("next", "kl_penalty"), torch.ones(2, 5))
    assert rollout_metrics(batch)[ZERO_VARIANCE] == 1


def test_a_reward_with_its_penalty_beside_it_counts_as_shaped(warned):
    batch = with_rewards([0.99, 0.98], group_id=[0, 0]).set(("next", "kl_penalty"), torch.ones(2))
    assert ZERO_VARIANCE not in PostTrainingLogger().log_rollouts(batch)
    assert len(warned()) == 1


def test_a_row_drawn_twice_makes_no_group():
    group = ragged([Turn(0.0), Turn(1.0)])
    by_index = with_rewards([0, 0], group_id=[0, 0], index=[5, 5])
    for batch in (group[[0, 0]], by_index):
        metrics = PostTrainingLogger(group_size=2, strict=True).log_collection_step(batch)
        assert "batch/zero_variance_group_frac" not in metrics
