"""Hold the batch metrics against a plain loop over rollouts, in every layout."""

import dataclasses
import math
import statistics
from collections import defaultdict

import pytest
from batches import FLAT_LAYOUTS, TIME_LAYOUTS, Turn
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs import PostTrainingLogger
from torchrl_obs.logger.batch import column

VERSION, TOKEN_LIMIT, GROUP_SIZE, THRESHOLD = 9, 5, 2, 0.5

numbers = st.sampled_from([0.0, 0.35, 1.0, math.nan]) | st.floats(-1e3, 1e3, width=32)
turns = st.builds(
    Turn,
    reward=numbers,
    length=st.integers(1, TOKEN_LIMIT),
    prompt_length=st.integers(2, 5),
    advantage=numbers,
    version=st.integers(0, VERSION),
    group=st.integers(0, 2),
    done=st.booleans(),
)
sequences = st.integers(1, 4).flatmap(
    lambda steps: st.lists(st.lists(turns, min_size=steps, max_size=steps), min_size=1, max_size=4)
)
reward_forms = st.sampled_from(["scalar", "repeated", "last"])


def expected_metrics(rollouts):
    metrics = {"num_rollouts": len(rollouts)}
    if not rollouts:
        return metrics
    rewards = [sum(turn.reward for turn in rollout) for rollout in rollouts]
    advantages = [statistics.fmean(turn.advantage for turn in rollout) for rollout in rollouts]
    for name, values in (("reward", rewards), ("advantage", advantages)):
        kept = [value for value in values if math.isfinite(value)]
        metrics[f"{name}_missing"] = len(values) - len(kept)
        if kept:
            metrics[f"{name}_mean"] = statistics.fmean(kept)
        if kept and name == "reward":
            metrics |= {"reward_min": min(kept), "reward_max": max(kept)}
        if len(kept) > 1:
            metrics[f"{name}_std"] = statistics.stdev(kept)

    lengths = [turn.length for rollout in rollouts for turn in rollout]
    versions = [min(turn.version for turn in rollout) for rollout in rollouts]
    metrics |= {
        "seq_length_mean": statistics.fmean(lengths),
        "seq_length_max": max(lengths),
        "truncated_frac": lengths.count(TOKEN_LIMIT) / len(lengths),
        "policy_version_min": min(versions),
        "staleness_mean": VERSION - statistics.fmean(versions),
        "staleness_max": VERSION - min(versions),
    }

    waiting, groups = defaultdict(list), []
    for rollout, reward in zip(rollouts, rewards, strict=True):
        waiting[rollout[0].group].append(reward)
        if len(waiting[rollout[0].group]) == GROUP_SIZE:
            groups.append(waiting.pop(rollout[0].group))
    if groups := [group for group in groups if all(map(math.isfinite, group))]:
        metrics |= {
            "zero_variance_group_frac": statistics.fmean(max(g) == min(g) for g in groups),
            "group_reward_std_mean": statistics.fmean(map(statistics.stdev, groups)),
            "pass_at_1": statistics.fmean(r >= THRESHOLD for group in groups for r in group),
            "pass_at_k": statistics.fmean(max(group) >= THRESHOLD for group in groups),
        }
    return metrics


def logged_metrics(batch, cells_per_chunk):
    obs = PostTrainingLogger(
        max_new_tokens=TOKEN_LIMIT, group_size=GROUP_SIZE, success_threshold=THRESHOLD, strict=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(column, "_CELLS_PER_CHUNK", cells_per_chunk)
        metrics = obs.log_rollouts(batch, policy_version=VERSION)
    return {key.removeprefix("rollout/"): value for key, value in metrics.items()}


@pytest.mark.parametrize("layout", FLAT_LAYOUTS)
@settings(max_examples=60)
@given(st.lists(turns, min_size=1, max_size=8), reward_forms, st.sampled_from([12, 1000]))
def test_flat_batches(layout, rows, rewards, cells_per_chunk):
    rows = [dataclasses.replace(turn, done=rows[0].done) for turn in rows]
    expected = expected_metrics([[turn] for turn in rows])
    assert logged_metrics(layout(rows, rewards), cells_per_chunk) == pytest.approx(expected)


@pytest.mark.parametrize("layout", TIME_LAYOUTS)
@settings(max_examples=60)
@given(sequences, reward_forms, st.sampled_from([12, 1000]))
def test_batches_with_a_time_axis(layout, rows, rewards, cells_per_chunk):
    rollouts, unfinished = [], 0
    for sequence in rows:
        rollout = []
        for turn in sequence:
            rollout.append(turn)
            if turn.done:
                rollouts.append(rollout)
                rollout = []
        unfinished += bool(rollout)
    expected = expected_metrics(rollouts) | {"unfinished": unfinished}
    assert logged_metrics(layout(rows, rewards), cells_per_chunk) == pytest.approx(expected)
