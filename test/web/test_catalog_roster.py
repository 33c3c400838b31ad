import math
import shutil
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchrl_obs import Recorder
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.location import Location
from torchrl_obs.run.storage import segments
from torchrl_obs.web.catalog import Catalog, roster, survey
from torchrl_obs.web.catalog.digest import Digest, Reader
from torchrl_obs.web.catalog.sparkline import sparkline


@pytest.fixture
def catalog(tmp_path):
    with closing(Catalog(tmp_path)) as opened:
        yield opened


def record(path, reward=1):
    with Recorder(path) as rec:
        rec.log_step(3, reward_mean=reward)


def rows_once(catalog, condition):
    """By name, once all have been read and meet the condition."""
    deadline = time.monotonic() + 60
    while True:
        rows = {row.name: row for row in catalog.roster.rows()}
        catalog.roster.show(rows)
        if all(row.digest for row in rows.values()) and condition(rows):
            return rows
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_list_reads_no_records_and_an_ended_state_once(catalog, monkeypatch):
    loaded, load = [], survey.readable_attempts
    monkeypatch.setattr(survey, "readable_attempts", lambda p: loaded.append(p.name) or load(p))
    monkeypatch.delattr(segments.Segment, "refresh")
    record(catalog.folder / "ended", 5)
    with Recorder(catalog.folder / "live"):
        for _ in range(3):
            rows = catalog.roster.rows()
    assert [(row.progress.step, row.reward) for row in rows] == [(3, 5), (None, None)]
    assert sorted(loaded) == ["ended", "live", "live", "live"]
    record(catalog.folder / "ended", 6)
    assert catalog.roster.rows()[0].reward == 6


def test_runs_and_logs_come_change_and_go(catalog, monkeypatch):
    monkeypatch.setattr(roster, "MAX_DIGESTED_BYTES", 100)
    folder, versions = catalog.folder, [catalog.version([])]
    assert catalog.roster.rows() == []
    (folder / "sweep.csv").write_text("run,step,reward\na,1,3\nb,1,2\nb,2,4\n")
    (folder / "large.csv").write_text("step,reward\n" + "1,1\n" * 99)
    (folder / "broken.csv").write_text("step,reward\n")
    with Recorder(folder / "rollouts") as rec:
        rec.log_samples(1, [{"reward_total": 1}, {"reward_total": 0}])
    rows = rows_once(catalog, lambda rows: "sweep.csv" not in rows)
    assert {name: (row.progress.status, row.reward) for name, row in rows.items()} == {
        "rollouts": ("finished", 0.5),
        "sweep.csv::a": ("unknown", 3),
        "sweep.csv::b": ("unknown", 4),
        "large.csv": ("unknown", None),
        "broken.csv": ("unreadable", None),
    }
    assert "no metrics" in rows["broken.csv"].error
    assert "when you open it" in rows["large.csv"].digest.error
    versions.append(catalog.version([]))
    (folder / "broken.csv").write_text("step,reward\n1,9\n")
    shutil.rmtree(folder / "rollouts")
    rows_once(catalog, lambda rows: rows["broken.csv"].reward == 9 and "rollouts" not in rows)
    assert len({*versions, catalog.version([])}) == 3


def test_a_killed_run_shows_its_last_reward(catalog):
    script = """
import os, sys
from torchrl_obs import Recorder
rec = Recorder(sys.argv[1])
rec.log_step(1, reward_mean=1)
rec.log_step(2, reward_mean=7)
os._exit(1)
"""
    subprocess.run([sys.executable, "-c", script, catalog.folder / "a"], check=False)
    row = rows_once(catalog, bool)["a"]
    assert (row.progress.status, row.progress.step, row.reward) == ("lost", 2, 7)


def test_rows_on_a_screen_are_read_first(catalog, monkeypatch):
    order = []
    monkeypatch.setattr(Reader, "read", lambda _, at: (order.append(at.path.name) or Digest(), 0))
    for name in "abcd":
        record(catalog.folder / name)
    catalog.roster.rows()
    catalog.roster.show(["c"])
    while len(order) < 4:
        time.sleep(0.01)
    assert order == ["c", "a", "b", "d"]


def test_a_reader_that_is_killed_says_so_and_starts_again(tmp_path):
    record(tmp_path / "a", 5)
    with closing(Reader(tmp_path)) as reader:
        assert "leads out" in reader.read(Location(tmp_path.parent / tmp_path.name / ".."))[0].error
        reader.interrupt()
        assert "has ended" in reader.read(Location(tmp_path / "a"))[0].error
        assert reader.read(Location(tmp_path / "a"))[0].reward == 5


def points(text):
    return [tuple(map(float, point.split(","))) for point in text.split()]


@given(st.integers(2, 5000), st.floats(0, 1), st.sampled_from([-50, 50]))
def test_a_sparkline_hides_no_spike(length, place, height):
    values, at = np.random.default_rng(0).random(length), round(place * (length - 1))
    values[at] = height
    line = sparkline(Series(np.arange(length), values))
    spike = pytest.approx((100 * at / (length - 1), 0 if height > 0 else 100), abs=0.06)
    assert spike in points(line.extremes or line.line)
    assert len(line.line + line.extremes) < 1500


@given(st.lists(st.floats(), min_size=1, max_size=200))
def test_a_sparkline_of_any_values_stays_in_its_box(values):
    line = sparkline(Series(np.arange(len(values)), np.array(values)))
    assert all(0 <= n <= 100 for point in points(f"{line.line} {line.extremes}") for n in point)
    assert bool(line.not_finite) == (not all(map(math.isfinite, values)))
