import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from torchrl_obs import Recorder, Run, diagnose
from torchrl_obs.recording import recorder
from torchrl_obs.run.storage import segments
from torchrl_obs.web import catalog as catalogs
from torchrl_obs.web.catalog import Catalog, checkup, open_run
from torchrl_obs.web.catalog.progress import recent_pace
from torchrl_obs.web.catalog.reading import read_digest
from torchrl_obs.web.errors import PageError

SWEEP = "run,step,reward\na,1,3\nb,1,2\nb,2,4\n"


@pytest.fixture
def catalog(tmp_path):
    (tmp_path / "runs").mkdir()
    with closing(Catalog(tmp_path / "runs")) as opened:
        yield opened


@pytest.fixture
def clock(monkeypatch):
    """The clock of open runs. Only tests move it."""
    clock = SimpleNamespace(now=1000.0, thread_time=lambda: 0.0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(open_run, "time", clock)
    return clock


def record(path, rewards, **options):
    with Recorder(path, **options) as rec:
        for step, reward in enumerate(rewards):
            rec.log_step(step, reward_mean=reward)


def rewards(run):
    return run.cached("rewards", lambda: run.run.signals()["reward_mean"].to_pylist())


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def status_of(catalog, name):
    with pytest.raises(PageError) as refusal:
        catalog.open(name)
    return refusal.value.status


def test_it_opens_recordings_attempts_and_parts_of_logs(catalog):
    record(catalog.folder / "deep/a", [1])
    record(catalog.folder / "deep/a", [2])
    record(catalog.folder / "deep/a@1x::y", [5])
    (catalog.folder / "sweep.csv").write_text(SWEEP)
    expected = {"deep/a": [2], "deep/a@1": [1], "deep/a@1x::y": [5], "sweep.csv::b": [2, 4]}
    expected["sweep.csv::a@1"] = [3]
    assert {name: rewards(catalog.open(name)) for name in expected} == expected
    assert catalog.open("deep/a") is catalog.open("deep/a")
    for name in ["deep", "deep/a@3", "deep/a::b", "sweep.csv", "sweep.csv::c", "no", "x" * 9999]:
        assert status_of(catalog, name) == 404


@pytest.mark.parametrize("has_namesake", [False, True])
def test_the_folder_may_itself_be_a_run(catalog, has_namesake):
    record(catalog.folder, [1])
    if has_namesake:
        record(catalog.folder / "runs", [2])
    found = {row.name: rewards(catalog.open(row.name)) for row in catalog.roster.rows()}
    assert found == ({".": [1], "runs": [2]} if has_namesake else {"runs": [1]})


def test_the_version_sees_every_stream_of_every_writer(catalog, clock):
    path = catalog.folder / "a"
    with Recorder(path) as rec, Recorder(path, join=True) as other:
        rec.log_step(5, reward_mean=0)
        run = catalog.open("a")
        seen = [run.version()]
        for change in [
            lambda: rec.log_step(5, kl_mean=0),
            lambda: rec.log_samples(1, [{"reward_total": 1}]),
            lambda: rec.log_event("checkpoint", step=1),
            lambda: other.log_step(2, eval_reward=1),
            lambda: other.log_samples(2, [{"reward_total": 1}]),
            other.close,
            rec.close,
        ]:
            clock.now += 10
            assert run.version() == seen[-1]
            change()
            clock.now += 10
            seen.append(run.version())
    assert len(set(seen)) == len(seen)


def test_a_growing_log_is_read_again(catalog):
    log = catalog.folder / "log.csv"
    log.write_text("step,reward\n1,1\n")
    assert rewards(catalog.open("log.csv")) == [1]
    log.write_text("step,reward\n1,7.5\n")
    eventually(lambda: rewards(catalog.open("log.csv")) == [7.5])


def test_a_run_that_is_deleted_and_made_anew_keeps_nothing(catalog):
    record(catalog.folder / "a", [1])
    first, versions = catalog.open("a"), [catalog.version(["a"])]
    assert (rewards(first), first.kept("index", lambda: "old")) == ([1], "old")
    shutil.rmtree(catalog.folder / "a")
    record(catalog.folder / "a", [2])
    versions.append(catalog.version(["a"]))
    second = catalog.open("a")
    assert (rewards(second), second.kept("index", lambda: "new")) == ([2], "new")
    shutil.rmtree(catalog.folder / "a")
    versions.append(catalog.version(["a"]))
    assert (status_of(catalog, "a"), len(set(versions))) == (404, 3)


def test_many_clients_of_a_quick_run_compute_about_once_a_second(catalog, clock):
    computed = []
    with Recorder(catalog.folder / "a") as rec:
        for step in range(600):
            rec.log_step(step, reward_mean=step)
            clock.now += 0.05
            catalog.open("a").cached("key", lambda: computed.append(1))
    assert 30 <= len(computed) <= 37
    clock.now += 1
    assert rewards(catalog.open("a"))[-1] == 599


def test_a_slow_key_is_computed_once_and_holds_up_no_other(catalog):
    record(catalog.folder / "a", [1])
    run, release, calls = catalog.open("a"), threading.Event(), []

    def slow():
        calls.append(1)
        return release.wait(60)

    with ThreadPoolExecutor(8) as pool:
        waiting = [pool.submit(run.cached, "slow", slow) for _ in range(8)]
        eventually(lambda: calls)
        assert run.cached("quick", lambda: 7) == 7
        assert not any(future.done() for future in waiting)
        release.set()
    assert ([future.result() for future in waiting], calls) == ([True] * 8, [1])


def test_a_failure_is_not_cached(catalog):
    record(catalog.folder / "a", [1])
    with pytest.raises(ZeroDivisionError):
        catalog.open("a").cached("key", lambda: 1 / 0)
    assert catalog.open("a").cached("key", lambda: 2) == 2


def test_what_was_least_recently_used_is_let_go(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogs, "MAX_OPEN", 2)
    for name in "abc":
        record(tmp_path / name, [1])
    with closing(Catalog(tmp_path)) as catalog, Recorder(tmp_path / "live"):
        [live] = catalog.running()
        a, b, _, _ = map(catalog.open, "abac")
        assert [catalog.open(run.name) is run for run in (a, b, live)] == [True, False, True]
    for key in range(open_run.MAX_CACHED + 1):
        a.cached(key, lambda: "old")
    assert [a.cached(key, lambda: "new") for key in (1, 0)] == ["old", "new"]


def test_the_doctor_holds_up_no_request_and_its_news_changes_the_version(catalog, monkeypatch):
    release, examine = threading.Event(), checkup.examine
    monkeypatch.setattr(checkup, "examine", lambda run: release.wait(60) and examine(run))
    with Recorder(catalog.folder / "a") as rec:
        for step in range(50):
            rec.log_step(step, grad_norm=1.0)
        run = catalog.open("a")
        assert run.report() is None
        before = catalog.version(["a"])
        release.set()
        assert eventually(run.report).findings == []
        assert catalog.version(["a"]) != before
        for step in range(50, 60):
            rec.log_step(step, grad_norm=float("nan"))
    expected = list(map(str, diagnose(catalog.folder / "a")))
    assert expected
    eventually(lambda: list(map(str, run.report().findings)) == expected)


def test_a_long_run_gets_its_report_too(catalog):
    with Recorder(catalog.folder / "a") as rec:
        for step in (0, 10**6):
            rec.log_step(step, reward_mean=1)
    assert catalog.open("a").report() is None
    eventually(catalog.open("a").report)


def test_runs_on_a_screen_are_examined_first(catalog, monkeypatch):
    release, order, examine = threading.Event(), [], checkup.examine

    def noted(run):
        order.append(run.path.name)
        return release.wait(60) and examine(run)

    monkeypatch.setattr(checkup, "examine", noted)
    for name in "abcd":
        record(catalog.folder / name, [1])
        catalog.open(name).report()
        eventually(lambda: order)
    catalog.version(["c"])
    release.set()
    eventually(lambda: len(order) == 4)
    assert order[:2] == ["a", "c"]


def test_a_failure_of_the_doctor_is_told(catalog, monkeypatch, warned):
    monkeypatch.setattr(checkup, "examine", lambda run: 1 / 0)
    record(catalog.folder / "a", [1])
    run, before = catalog.open("a"), catalog.version(["a"])
    assert run.report() is None
    assert "ZeroDivisionError" in eventually(lambda: run.report_error)
    assert catalog.version(["a"]) != before
    assert "ZeroDivisionError" in warned()[0]


def test_a_catalog_of_one_run_always_has_its_report(tmp_path):
    record(tmp_path / "a", [1, 2])
    assert Catalog.holding(Run(tmp_path / "a")).open("a").report().not_checked


def test_time_left_follows_the_recent_pace_of_the_current_attempt(catalog, monkeypatch):
    def log(rec, steps, seconds):
        for step in steps:
            clock.now += seconds
            rec.log_step(step, reward_mean=0)

    clock = SimpleNamespace(**vars(time), now=time.time() - 9000)
    clock.time = lambda: clock.now
    monkeypatch.setattr(recorder, "time", clock)
    path = catalog.folder / "a"
    with Recorder(path, total_steps=1000) as rec:
        log(rec, range(100), 50)
    assert catalog.open("a").progress() == ("finished", 99, 1000, 0.099, None)
    clock.now = time.time()
    with Recorder(path, total_steps=1000) as rec:
        log(rec, range(100, 105), 7)
        assert catalog.open("a").progress().seconds_left == pytest.approx(896 * 7)
        log(rec, [105], 0.5)  # Its first phase.
        assert catalog.open("a").progress().seconds_left == pytest.approx(895 * 7)
        log(rec, range(105, 201), 2)
        log(rec, [185], 500)  # A late evaluation.
        assert catalog.open("a").progress() == ("running", 200, 1000, 0.2, pytest.approx(1600))


@pytest.mark.parametrize(("count", "stride"), [(0, 1), (2, 1), (50, 4096), (1000, 1), (1000, 4096)])
def test_the_pace_is_per_step_whatever_the_stride(tmp_path, monkeypatch, count, stride):
    clock = SimpleNamespace(**vars(time), now=time.time() + 60)
    clock.time = lambda: clock.now
    monkeypatch.setattr(recorder, "time", clock)
    with Recorder(tmp_path) as rec:
        for index in range(count):
            clock.now += 9 if index < count / 2 else 3
            rec.log_step(index * stride, reward_mean=0)
        assert recent_pace(Run(tmp_path)) == (pytest.approx(3 / stride) if count else None)


def test_the_list_reads_only_what_is_new_of_a_running_run(tmp_path, monkeypatch):
    scanned, scan = [], segments.scan
    monkeypatch.setattr(segments, "scan", lambda data: scanned.append(len(data)) or scan(data))
    with Recorder(tmp_path / "a") as rec:
        for step in range(1000):
            rec.log_step(step, reward_mean=0.5)
        read_digest(tmp_path, tmp_path / "a", None, None)
        scanned.clear()
        rec.log_step(1000, reward_mean=0.75)
        assert read_digest(tmp_path, tmp_path / "a", None, None).reward == 0.75
        assert 0 < sum(scanned) < 100
