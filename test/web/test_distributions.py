import math
import random

import numpy as np
import pytest
from browsing import figure_slot, shown
from hypothesis import example, given, settings
from hypothesis import strategies as st

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import journal, recorder
from torchrl_obs.run.rollouts import blocks
from torchrl_obs.run.rollouts.distribution import distribution
from torchrl_obs.run.rollouts.index import RolloutIndex
from torchrl_obs.run.storage.parts import Part
from torchrl_obs.run.summary import run_name
from torchrl_obs.web.catalog import Catalog
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.pages.distributions import has_values, over_time, rollout_count
from torchrl_obs.web.visit import Visit


@pytest.fixture(scope="module", autouse=True)
def without_git():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder, "describe_environment", dict)
        yield


def record(run_dir, rewards_by_step):
    with Recorder(run_dir) as rec:
        for step, rewards in rewards_by_step.items():
            rec.log_step(step, loss=1.0)
            rec.log_samples(step, [{"reward_total": reward} for reward in rewards])
    return Run(run_dir)


def visit_to(run, **query):
    values = {name: [value] for name, value in {"run": run_name(run), **query}.items()}
    return Visit(Catalog.holding(run), values)


def test_binary_rewards_get_a_row_each_and_a_gap_stays_blank(tmp_path):
    run = record(tmp_path, {10: [0, 0, 0, 1], 20: [1, 1], 40: [0, 1], 50: [0]})
    figure = over_time(visit_to(run), "reward")
    assert (figure.rows, figure.x_span) == (["1", "0"], (5, 55))
    expected = [[0.25, 1, math.nan, 0.5, 0], [0.75, 0, math.nan, 0.5, 1]]
    np.testing.assert_array_equal(figure.values, expected)


def test_one_outlier_does_not_flatten_the_rest(tmp_path):
    rng = random.Random(0)
    rewards = {step: [rng.random() for _ in range(10)] for step in range(10)}
    rewards[4][0] = -1e9
    figure = over_time(visit_to(record(tmp_path, rewards)), "reward")
    assert figure.y_span == (0, 1)
    assert figure.values[0, 4] >= 0.1
    assert "Outliers" in figure.note


def test_nan_is_marked_and_a_missing_reward_is_not(tmp_path):
    run = record(tmp_path, {1: [0, None], 2: [1, math.nan, math.inf], 3: [math.nan]})
    figure = over_time(visit_to(run), "reward")
    assert [mark.x for mark in figure.marks if mark.label == "not finite"] == [2]
    assert "3 left out" in figure.note
    np.testing.assert_array_equal(figure.values, [[0, 1, math.nan], [1, 0, math.nan]])


def test_a_zoom_gives_single_steps_where_the_whole_has_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 4000)
    monkeypatch.setattr(blocks, "PARTS_PER_BLOCK", 2)
    run = record(tmp_path, {step: [float(step == 617)] for step in range(1000)})
    whole = over_time(visit_to(run), "reward")
    assert whole.values.shape == (2, 143)
    assert whole.values[0].nonzero()[0].tolist() == [617 // 7]
    zoomed = over_time(visit_to(run, steps="615.5~619"), "reward")
    assert (zoomed.x_span, zoomed.values[0].tolist()) == ((614.5, 619.5), [0, 0, 1, 0, 0])
    assert zoomed.extent == whole.extent


@settings(max_examples=40)
@example(rewards={0: [0.0], 3: [0.0], 14: [0.0]})
@example(rewards={0: [n * 4e307 for n in range(-4, 5)]})
@example(rewards={0: [n * 5e-324 for n in range(9)]})
@example(rewards={0: [1 + n * 3e-16 for n in range(9)]})
@given(
    rewards=st.dictionaries(
        st.integers(0, 50) | st.integers(0, 10**12),
        st.lists(st.floats() | st.floats(0, 1), min_size=1, max_size=12),
        min_size=1,
        max_size=6,
    )
)
def test_each_column_has_the_shares_of_its_own_steps(tmp_path_factory, rewards):
    index = RolloutIndex(record(tmp_path_factory.mktemp("run"), rewards))
    bins, counts, start, width, not_finite = distribution(index.blocks(), "reward_total")
    expected = np.zeros(counts.shape[1], int)
    for step, values in rewards.items():
        expected[int((step - start) // width)] += sum(map(math.isfinite, values))
    assert counts.sum(axis=0).tolist() == expected.tolist()
    assert counts.sum() + len(not_finite) == sum(map(len, rewards.values()))
    assert np.isfinite(bins.edges).all()
    assert (np.diff(bins.edges) > 0).all()
    assert counts.size <= 30 * 161


def test_what_was_never_logged_says_so(tmp_path):
    visit = visit_to(record(tmp_path, {1: [0.5]}))
    assert over_time(visit, "advantage").empty == "No rollout has a recorded advantage."
    assert (has_values(visit.run, "reward"), has_values(visit.run, "advantage")) == (True, False)
    with pytest.raises(PageError, match="no distribution of 'colour'"):
        over_time(visit, "colour")


def test_counting_reads_no_rollouts(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 300)
    visit = visit_to(record(tmp_path, {step: [0, 1, 1] for step in range(20)}))
    monkeypatch.delattr(Part, "read")
    assert rollout_count(visit.run) == 60


def test_a_click_leads_to_the_rollouts_behind_it(tmp_path, serve, page):
    record(tmp_path / "a", {step: [0, step % 2, 0.5] for step in range(1, 4)})
    page.goto(serve(tmp_path).url("run?run=a"))
    slot = figure_slot(page, "distribution:reward")
    assert shown(slot)["rows"] == ["1", "0.5", "0"]
    slot.locator("canvas").first.click(force=True)
    page.wait_for_url("**/step?run=a&step=2*")
    assert page.locator("#best [data-measure=reward]").all_inner_texts() == ["0.5"]
