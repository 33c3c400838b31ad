"""What ``Run`` does only for large runs, tried on small ones by lowering its limits."""

import math
import shutil
import tracemalloc
import weakref
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import journal, layout
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run import attempts, signal_choice
from torchrl_obs.run.storage import merge, ordering, shelf

quick = settings(max_examples=60, deadline=None, derandomize=True)


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(shelf, "JOURNAL_BYTES", 0)
    monkeypatch.setattr(shelf, "SERIES_BYTES", 0)


def log(rec, steps, text="a"):
    for step in steps:
        rec.log_step(step, reward_mean=step)
        rec.log_samples(step, [{"reward_total": step, "completion_text": text}])


def rewards(table):
    return table["reward_total"].to_pylist()


@quick
@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 6), st.sampled_from([1, 2, 7, math.nan])), min_size=1),
        min_size=1,
    )
)
@pytest.mark.parametrize(
    ("name", "rule"), [("a", np.mean), ("a_max", np.max), ("a_count", lambda values: values[-1])]
)
def test_folding_writers_early_changes_no_value(name, rule, writers):
    by_writer = [Series(*map(np.array, zip(*rows, strict=True))) for rows in writers]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merge, "_LEAST_TO_FOLD", 0)
        steps, values = merge.one_per_step(name, by_writer)
    logged = [row for rows in writers for row in rows]
    assert steps.tolist() == sorted({step for step, _ in logged})
    expected = [rule([value for at, value in logged if at == step]) for step in steps]
    np.testing.assert_array_equal(values, expected)


def test_merging_takes_no_more_memory_for_more_writers():
    def peak(writers):
        tracemalloc.start()
        merger = merge.Merger("loss")
        for _ in range(writers):
            merger.add_earlier(Series(np.arange(100_000), np.ones(100_000)))
        assert (merger.merged().values == 1).all()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(32) < 1.5 * peak(6)


@quick
@given(
    st.lists(st.lists(st.none() | st.integers(0, 9), min_size=1), min_size=1), st.integers(1, 99)
)
def test_rows_sorted_in_batches_are_as_those_sorted_at_once(steps, batch_bytes):
    tables = [
        pa.table({"step": pa.array(some, pa.int64()), "id": [f"{n} {i}" for i in range(len(some))]})
        for n, some in enumerate(steps)
    ]
    expected = pa.concat_tables(tables).sort_by([("step", "ascending", "at_start")])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordering, "BYTES_AT_ONCE", batch_bytes)
        assert ordering.sorted_rows(tables, ["step"]) == expected


def test_the_journals_of_many_writers_are_not_all_kept(run_dir, no_room):
    with ExitStack() as stack:
        for rank in range(12):
            log(stack.enter_context(Recorder(run_dir, rank=rank)), range(10), "a" * 100_000)
    run, before = Run(run_dir), pa.total_allocated_bytes()
    assert [len(part.read()) for part in run.parts("samples")] == [10] * 12
    assert pa.total_allocated_bytes() - before < 4_000_000
    assert rewards(run.samples(steps=3)) == [3] * 12
    assert not len(run.samples(steps=10))


@pytest.mark.parametrize("is_damaged", [False, True])
def test_some_steps_of_a_journal_that_was_not_kept(run_dir, monkeypatch, is_damaged):
    with Recorder(run_dir) as rec:
        log(rec, [*range(300), 7, *range(300, 400)])
    if is_damaged:
        (path,) = run_dir.rglob("samples-*")
        path.write_bytes(path.read_bytes()[:500] + b"noise" + path.read_bytes()[500:])
    (kept := Run(run_dir)).samples()
    monkeypatch.setattr(shelf, "JOURNAL_BYTES", 0)
    run = Run(run_dir)
    for steps in [None, 0, 7, 399, (15, 16), (100, 250), (390, None)]:
        assert len(run.samples(steps=steps))
        assert run.samples(steps=steps) == kept.samples(steps=steps)
    assert run.problems == kept.problems
    (part,) = run.parts("samples", 350)
    assert is_damaged or len(part.read_stored(["step"])) < 40


def test_a_journal_that_was_not_kept_grows_and_is_sealed(run_dir, no_room, monkeypatch):
    with Recorder(run_dir) as rec:
        run, parts = Run(run_dir), []
        for step in range(4):
            log(rec, [step])
            parts += run.parts("samples")
            assert run.parts("samples") == parts[-1:]
            if step >= 2:
                assert rewards(run.samples()) == list(range(step + 1))
        monkeypatch.setattr(journal, "SEGMENT_BYTES", 1)
        log(rec, [4])
    assert [rewards(part.read()) for part in parts] == [list(range(n)) for n in (1, 2, 3, 4)]
    assert [part.count() for part in parts] == [1, 2, 3, 4]
    assert rewards(run.samples()) == list(range(5))
    assert not run.problems


def test_a_journal_that_was_not_kept_and_is_replaced_gives_no_other_rows(run_dir, no_room):
    with Recorder(run_dir) as rec:
        log(rec, range(3), "old")
    (part,) = (run := Run(run_dir)).parts("samples")
    shutil.rmtree(run_dir)
    with Recorder(run_dir) as rec:
        log(rec, range(3), "new")
    assert not len(part.read())
    assert "has changed" in run.problems[0]


def test_windows_of_metrics_that_are_not_kept_make_up_the_whole(run_dir, no_room, small_segments):
    with Recorder(run_dir) as rec:
        log(rec, range(500))
    run = Run(run_dir)
    windows = [run.metrics(steps=(first, first + 29)) for first in range(0, 500, 30)]
    assert pa.concat_tables(windows)["reward_mean"].to_pylist() == list(range(500))


def test_a_writer_that_has_ended_is_read_again_only_if_it_changes(run_dir, monkeypatch, wait_for):
    with Recorder(run_dir) as rec:
        log(rec, range(3))
    monkeypatch.setattr(attempts, "SETTLED_AFTER_S", 0.05)
    run = Run(run_dir)
    wait_for(lambda: run.attempts()[0].lead is run.attempts()[0].lead)
    assert len(run.samples()) == 3
    with monkeypatch.context() as patch:
        patch.delattr(layout, "load_info")
        patch.delattr(shelf, "segment_paths")
        assert len(run.samples()) == 3
    log(rec, [3])
    assert len(run.samples()) == 4


def test_signals_are_chosen_once_for_each_version_of_the_run(run_dir, monkeypatch):
    with Recorder(run_dir) as rec:
        log(rec, range(3))
        run = Run(run_dir)
        assert len(run.signals()) == 3
        with monkeypatch.context() as patch:
            patch.delattr(signal_choice, "choose")
            assert run.signal_sources() == {"reward_mean": ["reward_mean"]}
            assert run.signals((1, 5)).to_pydict() == {"step": [1, 2], "reward_mean": [1, 2]}
        log(rec, [3])
        assert len(run.signals()) == 4
    with Recorder(run_dir) as rec:  # It hides steps without logging a metric.
        rec.log_samples(2, [{"reward_total": 0}])
    assert len(run.signals()) == 2


def test_a_run_that_is_dropped_is_freed_at_once(run_dir):
    with Recorder(run_dir) as rec:
        log(rec, range(3))
    run = Run(run_dir)
    assert len(run.signals()) == len(run.samples()) == 3
    reference = weakref.ref(run)
    del run
    assert reference() is None
