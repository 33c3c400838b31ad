import base64
import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from torchrl_obs.web.figures import Lines, to_json
from torchrl_obs.web.figures.thinning import curve

SEEDS = st.integers(0, 2**32 - 1)


def walk(seed, length):
    random = np.random.default_rng(seed)
    return np.cumsum(random.integers(1, 5, length)), np.cumsum(random.normal(size=length)), random


@given(SEEDS, st.integers(1, 5000), st.integers(1, 40))
def test_thinning_keeps_real_points_the_ends_and_every_spike(seed, length, buckets):
    x, y, random = walk(seed, length)
    up, down = random.integers(length, size=2)
    y[up], y[down] = 1e6, -1e6
    thinned = curve("y", x, y, buckets=buckets)
    assert len(thinned.x) <= 2 * buckets + 2
    assert (np.diff(thinned.x) > 0).all()
    assert thinned.y.tolist() == y[np.searchsorted(x, thinned.x)].tolist()
    assert {x[0], x[-1], x[up], x[down]} <= set(thinned.x)


@given(SEEDS, st.integers(1, 5000), st.sampled_from([np.nan, np.inf, -np.inf]))
def test_each_value_that_is_not_finite_has_a_mark_within_a_bucket(seed, length, value):
    x, y, random = walk(seed, length)
    bad = random.integers(length, size=random.integers(1, 300))
    y[bad] = value
    thinned = curve("y", x, y, buckets=20)
    assert np.isfinite(thinned.y).all()
    assert set(thinned.not_finite) <= set(x[bad])
    assert len(thinned.not_finite) <= 21
    assert np.abs(x[bad, None] - thinned.not_finite).min(1).max() <= (x[-1] - x[0]) / 20


def test_a_window_gives_every_point_and_one_beyond_each_end():
    x = np.arange(100_000)
    assert curve("y", x, x * 1.0, (10.5, 13.5)).x.tolist() == [10, 11, 12, 13, 14]
    assert curve("y", x, x * 1.0, (10, 13)).x.tolist() == [10, 11, 12, 13]


def test_smoothing_gets_means_and_not_the_extremes():
    y = np.tile([0.0, 0.0, 0.0, 1.0], 500)
    thinned = curve("y", np.arange(2000), y, spread=np.full(2000, 0.5), buckets=10)
    assert thinned.mean_y.tolist() == [0.25] * 10
    assert (thinned.low.tolist(), thinned.high.tolist()) == ([-0.25] * 10, [0.75] * 10)


def test_steps_and_values_reach_the_browser_exactly():
    x, y = np.array([2**40, 2**40 + 1]), np.array([1e-300, 0.1])
    sent = json.loads(to_json(Lines(title="\ud800 y", curves=[curve("y\udc80", x, y)])))
    arrays = [np.frombuffer(base64.b64decode(sent["curves"][0][side]["data"])) for side in "xy"]
    assert [array.tolist() for array in arrays] == [x.tolist(), y.tolist()]
    assert sent["title"] == "\\ud800 y"
