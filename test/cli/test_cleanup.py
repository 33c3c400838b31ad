import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs import Recorder, Run
from torchrl_obs.cli.app import execute
from torchrl_obs.recording import layout
from torchrl_obs.recording.frames import frame
from torchrl_obs.recording.state import load_state
from torchrl_obs.run import cleanup

DAY = 86400


def record(run_dir, ending="failed", days_ago=30, join=False):
    """An attempt, or a writer that joins one. With the ending ``lost``, its host is gone."""
    before = set(run_dir.glob("recording/*/"))
    with Recorder(run_dir, join=join) as rec:
        rec.log_step(1, reward_mean=0.5)
        rec.log_samples(1, [{"prompt_text": "q", "completion_text": "a"}])
        rec.log_event("checkpoint", 1)
        with rec.phase("train", 1):
            pass
    (folder,) = set(run_dir.glob("recording/*/")) - before
    info, state = layout.load_info(folder / "writer.json"), load_state(folder)
    info.started = state.time = time.time() - days_ago * DAY
    info.process.machine = "another"
    state.ending = None if ending == "lost" else ending
    layout.save_info(folder, info)
    (folder / "state").write_bytes(frame(msgspec.msgpack.encode(state)))
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def clean(cli, tmp_path):
    """Cleans up what is a week old, and gives the names of what went."""

    def run(*options, folder=tmp_path, days=7):
        run.report = cli("cleanup", folder, "--older-than-days", days, "--json", *options).json()
        return [found["name"] for found in run.report["recordings"]]

    return run


def test_only_old_failed_and_cancelled_recordings_go(tmp_path, clean):
    for ending in ["failed", "cancelled", "finished", "halted", "lost"]:
        record(tmp_path / ending, ending)
    record(tmp_path / "recent", days_ago=6.9)
    size = sum(map(len, contents(tmp_path / "failed").values()))
    everything = contents(tmp_path)

    assert clean("--dry-run") == ["cancelled", "failed"]
    assert contents(tmp_path) == everything
    assert clean() == ["cancelled", "failed"]
    assert (clean.report["recordings"][1]["bytes"], clean.report["lost_kept"]) == (size, 1)
    assert sorted(os.listdir(tmp_path)) == ["finished", "halted", "lost", "recent"]
    assert clean("--include-lost") == ["lost"]
    assert clean(days=6.8) == ["recent"]
    assert contents(tmp_path) == {n: c for n, c in everything.items() if n[:2] in ("fi", "ha")}


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["failed", "cancelled", "lost", "failed", "finished", "halted"]),
            st.sampled_from([30, 30, 30, 1]),
        ),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_a_recording_goes_whole_or_stays_whole(attempts, include_lost):
    with tempfile.TemporaryDirectory() as folder:
        for ending, days_ago in attempts:
            record(Path(folder, "run"), ending, days_ago)
        before = contents(Path(folder))
        options = ["--include-lost"] * include_lost
        assert execute(["cleanup", folder, "--older-than-days", "7", *options]) == 0
        stays = any(ending in ("finished", "halted") or days < 7 for ending, days in attempts)
        stays |= attempts[-1][0] == "lost" and not include_lost
        assert contents(Path(folder)) == (before if stays else {})


def test_the_table_has_sizes_and_hostile_names_are_text(cli, tmp_path):
    record(tmp_path / "a\x1b[2J")
    record(tmp_path / "b", "lost")
    result = cli("cleanup", tmp_path, "--older-than-days", 7, "--dry-run")
    head, (name, status, _, size) = result.rows()
    assert (head, name, status) == (["name", "status", "active", "size"], "a\\x1b[2J", "failed")
    assert result.err.splitlines() == [
        f"Would remove 1 recording, {size}.",
        "Kept 1 lost recording, which --include-lost would remove.",
    ]
    assert size.endswith("KiB")


@pytest.mark.parametrize("join", [False, True])
def test_a_live_writer_keeps_its_run(tmp_path, clean, join):
    record(tmp_path / "run")
    with Recorder(tmp_path / "run", join=join):
        assert clean("--include-lost", days=0) == []


def test_writers_that_joined_count_for_the_age_and_go_with_the_run(tmp_path, clean):
    record(tmp_path / "run")
    record(tmp_path / "run", "finished", days_ago=3, join=True)
    assert clean() == []
    assert clean(days=2) == ["run"]
    assert os.listdir(tmp_path) == []


def test_files_of_others_stay(tmp_path, clean):
    writer = record(tmp_path / "run")
    (writer / f".{'0' * 32}.tmp").write_text("a draft that a crash left")
    others = [
        "run/checkpoint-5/model.safetensors",
        "run/state",
        "run/recording/notes.txt",
        "run/recording/joined-notes/state",
        "run/recording/attempt-0001/metrics-00000000.segment.bak",
        "run/recording/attempt-0001/writer-notes.json",
        "run/recording/attempt-0001/events-00000007.segment/model.pt",
    ]
    for name in others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert clean() == ["run"]
    assert contents(tmp_path) == {name: name.encode() for name in others}
    assert clean("--include-lost", days=0) == []


def test_a_run_in_a_run_is_judged_by_itself(tmp_path, clean):
    for name, ending in [("a", "failed"), ("a/eval", "finished"), ("b", "finished")]:
        record(tmp_path / name, ending)
    for name in ["b/eval", "c", "c/eval"]:
        record(tmp_path / name)
    assert clean() == ["a", "b/eval", "c/eval", "c"]
    assert [Run(tmp_path / name).status for name in ["a/eval", "b"]] == ["finished"] * 2
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]


def test_the_named_folder_itself_stays(tmp_path, clean):
    record(tmp_path / "run")
    assert clean(folder=tmp_path / "run") == ["run"]
    assert os.listdir(tmp_path / "run") == []


def test_links_and_hidden_folders_are_not_followed(tmp_path, clean):
    outside, root = tmp_path / "outside", tmp_path / "root"
    writer = record(outside)
    record(root / ".snapshot/run")
    for name in ["by-recording", "by-writer/recording"]:
        (root / name).mkdir(parents=True)
    (root / "by-run").symlink_to(outside)
    (root / "by-recording/recording").symlink_to(outside / "recording")
    shutil.copy(outside / "recording/format.json", root / "by-writer/recording")
    (root / "by-writer/recording/attempt-0001").symlink_to(writer)
    before = contents(tmp_path)
    assert clean("--include-lost", folder=root) == []
    assert contents(tmp_path) == before
    assert "is a link" in clean.report["problems"][0]


def test_foreign_logs_and_their_imports_stay(tmp_path, cli, clean):
    (tmp_path / "log").mkdir()
    log = tmp_path / "log/trainer_state.json"
    log.write_text(json.dumps({"log_history": [{"step": 1, "reward": 1.0}], "max_steps": 9}))
    os.utime(log, (1, 1))
    for name in ["unknown", "failed"]:
        assert cli("import", log, tmp_path / name).status == 0
    state = load_state(folder := tmp_path / "failed/recording/attempt-0001")
    state.ending = "failed"
    (folder / "state").write_bytes(frame(msgspec.msgpack.encode(state)))
    assert [Run(tmp_path / name).status for name in ["unknown", "failed"]] == ["unknown", "failed"]
    before = contents(tmp_path)
    assert clean("--include-lost", days=0) == []
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "content"), [("attempt-0001/state", "?"), ("format.json", '{"format_version":99}')]
)
def test_what_may_have_finished_stays_with_a_warning(tmp_path, cli, name, content):
    record(tmp_path / "damaged", "finished")
    record(tmp_path / "damaged")
    record(tmp_path / "sound")
    (tmp_path / "damaged/recording" / name).write_text(content)
    before = contents(tmp_path / "damaged")
    result = cli("cleanup", tmp_path, "--older-than-days", 7, "--include-lost")
    assert [row[0] for row in result.rows()] == ["name", "sound"]
    assert "Warning: damaged was not removed." in result.err
    assert result.status == 0
    assert contents(tmp_path / "damaged") == before


def test_a_writer_that_is_starting_keeps_the_run(tmp_path, clean):
    record(tmp_path / "run")
    (starting := tmp_path / "run/recording/attempt-0002").mkdir()
    assert clean() == []
    os.utime(starting, (1, 1))
    assert clean() == ["run"]
    assert os.listdir(tmp_path) == []


def test_a_resume_after_the_search_keeps_everything(tmp_path):
    record(tmp_path)
    found = cleanup.if_abandoned(tmp_path, time.time())
    record(tmp_path, days_ago=0)
    assert not cleanup.remove(found, keep_folder=True)
    assert len(Run(tmp_path).attempts()) == 2


@pytest.mark.parametrize("at", ["metrics-00000000.segment", "state", "format.json"])
def test_a_resume_during_the_removal_loses_nothing_of_its_own(tmp_path, clean, monkeypatch, at):
    record(tmp_path / "run")
    unlink, resumed = Path.unlink, []

    def resume_and_unlink(path, **options):
        if path.name == at and not resumed:
            resumed.append(Recorder(tmp_path / "run"))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", resume_and_unlink)
    assert clean() == ["run"]
    with resumed[0] as rec:
        rec.log_step(2, reward_mean=1.0)
    assert Run(tmp_path / "run").metrics().to_pydict() == {"step": [2], "reward_mean": [1.0]}


@pytest.mark.parametrize("after", [2, 5, 6, 12])
def test_a_removal_that_was_cut_short_is_finished_later(tmp_path, cli, clean, monkeypatch, after):
    record(tmp_path / "run", "lost")
    record(tmp_path / "run")
    unlink, calls = Path.unlink, iter(range(after))

    def unlink_some(path, **options):
        if next(calls, None) is None:
            raise OSError("The disk is gone")
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink_some)
        status, out, err = cli("cleanup", tmp_path, "--older-than-days", 7)
    assert (status, out) == (2, "")
    assert err == "Nothing was removed.\nWarning: run was not removed. The disk is gone\n"
    later = time.time() + DAY
    monkeypatch.setattr(time, "time", lambda: later)
    assert clean() == ["run"]
    assert os.listdir(tmp_path) == []


def test_bad_arguments_remove_nothing(tmp_path, cli, monkeypatch):
    record(tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    for days in ["-1", "nan", "inf", "soon"]:
        assert "--older-than-days" in cli("cleanup", ".", "--older-than-days", days).refusal()
    assert "--older-than-days" in cli("cleanup", ".").refusal()
    assert "DIR is empty" in cli("cleanup", "", "--older-than-days", 0).refusal()
    assert "No such file" in cli("cleanup", "absent", "--older-than-days", 0).refusal()
    assert Run("run").status == "failed"
