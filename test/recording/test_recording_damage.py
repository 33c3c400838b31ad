"""Damage costs little, never gives a wrong value, and is reported."""

import random
import shutil
from collections import defaultdict
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs import Recorder, RecordingError, Run
from torchrl_obs.recording import journal
from torchrl_obs.recording.seal import seal

STEPS = 40
STREAMS = ["metrics", "samples", "events", "phases"]


def segment(run_dir, stream, number=0):
    return run_dir / f"recording/attempt-0001/{stream}-{number:08d}.segment"


def record(run_dir):
    """Gives the size of each stream's journal after each step."""
    sizes = defaultdict(lambda: [0])
    with Recorder(run_dir) as rec:
        for step in range(STEPS):
            rec.log_step(step, a=step + 0.5, b=-step, c=step * step)
            rec.log_samples(step, [{"completion_text": f"text {step}", "reward_total": step}])
            rec.log_event("tick", step, f"text {step}")
            with rec.span("work"):
                pass
            for stream in STREAMS:
                sizes[stream].append(segment(run_dir, stream).stat().st_size)
    return sizes


def rows(run, stream):
    return getattr(run, stream)().to_pylist()


@pytest.fixture(scope="module")
def journals(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("journals")
    return run_dir, record(run_dir)


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("sealed")
    record(run_dir)
    for stream in STREAMS:
        seal(stream, segment(run_dir, stream))
    return run_dir


@contextmanager
def changed(path, content):
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(original)


def damage(data, how, start, stop):
    filling = {"flip": bytes(b ^ 0x11 for b in data[start:stop]), "zero": bytes(stop - start)}
    return data[:start] + filling.get(how, b"") + data[stop:]


@settings(max_examples=300)
@given(
    stream=st.sampled_from(STREAMS),
    how=st.sampled_from(["flip", "zero", "cut"]),
    length=st.integers(1, 4) | st.integers(1, 900),
    data=st.data(),
)
def test_damage_to_a_journal_costs_the_records_it_touches(journals, stream, how, length, data):
    run_dir, sizes = journals
    path, ends, truth = segment(run_dir, stream), sizes[stream], rows(Run(run_dir), stream)
    original = path.read_bytes()
    start = data.draw(st.integers(0, len(original) - 1))
    stop = min(start + length, len(original))
    with changed(path, content := damage(original, how, start, stop)):
        found = rows(run := Run(run_dir), stream)
    untouched = [row for n, row in enumerate(truth) if ends[n + 1] <= start or stop <= ends[n]]
    assert [row for row in found if row in untouched] == untouched
    assert found == [row for row in truth if row in found]
    assert bool(run.problems) == (content != original)
    assert all(str(path) in problem for problem in run.problems)


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("cut", [0, 5], ids=["between records", "within one"])
def test_a_journal_that_was_cut_short(journals, stream, cut, warned):
    run_dir, sizes = journals
    path = segment(run_dir, stream)
    with changed(path, path.read_bytes()[: sizes[stream][30] + cut]):
        run = Run(run_dir)
        assert len(rows(run, stream)) == len(rows(run, stream)) == 30
    assert len(run.problems) == len(warned()) == 1


def test_the_unfinished_record_of_a_running_writer_is_held_back(run_dir):
    with Recorder(run_dir) as rec:
        rec.log_event("first")
        rec.log_event("second")
        path, run = segment(run_dir, "events"), Run(run_dir)
        with changed(path, path.read_bytes()[:-3]):
            assert run.events()["kind"].to_pylist() == ["first"]
        assert run.events()["kind"].to_pylist() == ["first", "second"]
    assert run.problems == []


def test_rows_wait_for_the_next_copy_of_their_damaged_names(run_dir):
    with Recorder(run_dir) as rec:
        rec.log_step(0, reward=5)
        path, run = segment(run_dir, "metrics"), Run(run_dir)
        path.write_bytes(path.read_bytes().replace(b"reward", b"rewarp"))
        assert len(run.metrics()) == 0
        rec.log_step(1, reward=6)
        assert run.metrics().to_pydict() == {"step": [0, 1], "reward": [5, 6]}


def test_a_damaged_journal_is_not_sealed_over(run_dir):
    record(run_dir)
    path = segment(run_dir, "events")
    path.write_bytes(path.read_bytes().replace(b"text 7", b"text 8"))
    seal("events", path)
    run = Run(run_dir)
    assert (len(run.events()), len(run.problems)) == (STEPS - 1, 1)


def cells(run, stream):
    return {
        (row["step"], name, value)
        for row in rows(run, stream)
        for name, value in row.items()
        if value is not None
    }


@pytest.mark.parametrize("stream", ["metrics", "samples"])
def test_damage_to_a_sealed_file_gives_no_wrong_value_and_no_silent_loss(sealed, stream):
    path, truth, rng = segment(sealed, stream), cells(Run(sealed), stream), random.Random(0)
    original, partly = path.read_bytes(), 0
    for start in range(0, len(original), len(original) // 400):
        how = rng.choice(["flip", "flip", "zero", "cut"])
        stop = min(len(original), start + rng.choice([1, 1, 50]))
        with changed(path, damage(original, how, start, stop)):
            found = cells(run := Run(sealed), stream)
        assert found <= truth
        assert found == truth or run.problems
        partly += set() < found < truth
    assert partly


@pytest.mark.parametrize(
    ("stream", "row_group", "stored", "lost"),
    [("metrics", 2, "value", "b"), ("samples", 0, "completion_text", "completion_text")],
)
def test_a_damaged_column_costs_only_itself(sealed, stream, row_group, stored, lost):
    path, truth = segment(sealed, stream), cells(Run(sealed), stream)
    group = pq.read_metadata(path).row_group(row_group)
    (chunk,) = [c for c in group.to_dict()["columns"] if c["path_in_schema"] == stored]
    start = chunk["data_page_offset"]
    with changed(path, damage(path.read_bytes(), "flip", start, start + 1)):
        found = cells(run := Run(sealed), stream)
    assert found == {cell for cell in truth if cell[1] != lost}
    assert [lost in problem for problem in run.problems] == [True]


def test_a_flipped_bit_in_the_footer_does_not_rename_a_metric(sealed):
    path = segment(sealed, "metrics")
    with changed(path, path.read_bytes().replace(b'"a","b"', b'"a","f"')):
        run = Run(sealed)
        assert run.metric_names() == []
    assert ["footer is damaged" in problem for problem in run.problems] == [True]


def test_a_sealed_file_with_a_damaged_start_is_read_whole(sealed):
    path, truth = segment(sealed, "events"), rows(Run(sealed), "events")
    with changed(path, damage(path.read_bytes(), "zero", 0, 4)):
        assert rows(Run(sealed), "events") == truth


def test_sealed_files_are_plain_parquet(sealed):
    assert pq.read_table(segment(sealed, "samples"))["step"].to_pylist() == list(range(STEPS))


@pytest.mark.parametrize("missing", [0, 1, -1])
def test_a_missing_segment_is_reported(run_dir, monkeypatch, missing):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1)
    with Recorder(run_dir) as rec:
        for step in range(3):
            rec.log_event("tick", step)
    segment(run_dir, "events", missing % 3).unlink()
    run = Run(run_dir)
    assert run.events()["step"].to_pylist() == [n for n in range(3) if n != missing % 3]
    assert ["missing" in problem for problem in run.problems] == [True]


def test_a_file_that_is_deleted_between_finding_and_reading_is_reported(sealed, run_dir):
    run = Run(shutil.copytree(sealed, run_dir))
    (part,) = run.parts("samples")
    segment(run_dir, "samples").unlink()
    assert (len(part.read()), len(run.problems)) == (0, 1)


def test_stray_files_are_not_records(journals, run_dir):
    shutil.copytree(journals[0], run_dir)
    path = segment(run_dir, "events")
    shutil.copy(path, path.with_stem(f"{path.stem} (copy)"))
    (run_dir / "recording/attempt-0002").mkdir()
    (run_dir / "recording/joined-x.tar").touch()
    assert (len(Run(run_dir).events()), Run(run_dir).status) == (STEPS, "finished")


@pytest.fixture
def resumed(run_dir):
    """The folder of a second attempt that hides steps 3 and 4 of the first."""
    for steps, value in [(range(5), 1), ([2], 2)]:
        with Recorder(run_dir, trainer_config={"lr": 0.125}) as rec:
            for step in steps:
                rec.log_step(step, x=value)
    return run_dir / "recording/attempt-0002"


def summary(run):
    return run.metrics()["x"].to_pylist(), run.status, run.config


def test_damage_to_writer_json_costs_nothing(run_dir, resumed):
    path = resumed / "writer.json"
    original = path.read_bytes()
    for start in range(0, len(original), 3):
        with changed(path, damage(original, "flip", start, start + 1)):
            assert summary(run := Run(run_dir)) == ([1, 1, 2], "finished", {"lr": 0.125})
        assert len(run.problems) == 1


def test_with_both_descriptions_lost_the_records_and_the_ending_remain(run_dir, resumed):
    for path in resumed.glob("*.json"):
        path.unlink()
    assert summary(run := Run(run_dir)) == ([1, 1, 2], "finished", {})
    assert ["config" in problem for problem in run.problems] == [True]


@pytest.mark.parametrize("start", [0, 20, 8192, 8212])
def test_damage_to_one_slot_of_the_state_costs_nothing(run_dir, resumed, start):
    path = resumed / "state"
    path.write_bytes(damage(path.read_bytes(), "flip", start, start + 8))
    assert summary(Run(run_dir)) == ([1, 1, 2], "finished", {"lr": 0.125})


@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(b"x" * 99), lambda p: p.unlink()])
def test_a_lost_state_costs_only_the_ending(run_dir, resumed, harm):
    harm(resumed / "state")
    run = Run(run_dir)
    assert (run.metrics()["x"].to_pylist(), run.config) == ([1, 1, 2], {"lr": 0.125})
    assert ["ending is unknown" in problem for problem in run.problems] == [True]
    assert run.status == "lost"


@pytest.mark.parametrize(
    "content", [b"", b"\xff{", b"[]", b'{"format_version":0}', b'{"format_versiom":1}']
)
def test_a_damaged_format_file_is_a_clear_error(run_dir, resumed, content):
    (run_dir / "recording/format.json").write_bytes(content)
    for open_it in (Run, Recorder):
        with pytest.raises(RecordingError, match=r"format\.json is damaged.*restore it"):
            open_it(run_dir)
