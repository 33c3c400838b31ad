"""A disk that is full, read-only or gone."""

import errno
import os
import shutil
import subprocess

import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import journal

PRIVATE_MOUNTS = ("unshare", "--map-root-user", "--mount")

# Each defines fill() and free(). The recording is copied out, since a private mount ends with its
# process.
FILE_SIZE_LIMIT = """
import resource
sys.dont_write_bytecode = True  # Or the limit would cut cached modules short.
disk = run_dir + "-disk"
hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
fill = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, hard))
free = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
"""
SMALL_DISK = """
import contextlib, subprocess
disk = run_dir + "-disk"
os.mkdir(disk)
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
def fill():
    with contextlib.suppress(OSError), open(disk + "/ballast", "wb") as file:
        file.write(bytes(2 << 20))
free = lambda: os.remove(disk + "/ballast")
"""
READ_ONLY = """
import subprocess
disk = run_dir + "-disk"
os.mkdir(disk)
subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk], check=True)
fill = lambda: subprocess.run(["mount", "-o", "remount,bind,ro", disk], check=True)
free = lambda: subprocess.run(["mount", "-o", "remount,bind,rw", disk], check=True)
"""
LOG = """
import shutil
from torchrl_obs import Run
from torchrl_obs.recording import journal, state
journal.SEGMENT_BYTES = 8192
def log(steps):
    for step in steps:
        rec.log_step(step, **{"time/calls_s": 1})
        rec.log_samples(step, [{"completion_text": "x" * 100}])
        rec.log_event("tick")
        with rec.span("work"):
            pass
"""


@pytest.fixture
def on_disk(finish, tmp_path):
    """Runs a script on that kind of disk, and gives the lines of its warnings."""

    def on_disk(kind, *lines):
        under = () if kind is FILE_SIZE_LIMIT else PRIVATE_MOUNTS
        probe = [*under, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
        if under and (
            not shutil.which(under[0]) or subprocess.run(probe, capture_output=True).returncode
        ):
            pytest.skip("Mounting is not allowed here.")
        script = "\n".join([kind, LOG, *lines, "shutil.copytree(disk + '/run', run_dir)"])
        return finish(script, under=under)[1].splitlines()

    return on_disk


def assert_whole(run_dir, steps):
    run = Run(run_dir)
    assert run.metrics()["time/calls_s"].to_pylist() == [1] * steps
    for table in (run.metrics(), run.samples(), run.events(), run.phases()):
        assert table["step"].to_pylist() == list(range(steps))
    assert (run.status, run.problems) == ("finished", [])


OPEN = "rec = Recorder(disk + '/run', trainer_config={'lr': 1})"
CASES = {
    "in mid-run": (FILE_SIZE_LIMIT, OPEN, "log(range(100))", "fill()", "log(range(100, 300))"),
    "from the start": (FILE_SIZE_LIMIT, "fill()", OPEN, "log(range(300))"),
    "tmpfs in mid-run": (SMALL_DISK, OPEN, "log(range(100))", "fill()", "log(range(100, 300))"),
    "tmpfs from the start": (SMALL_DISK, "fill()", OPEN, "log(range(300))"),
    "read-only": (READ_ONLY, OPEN, "fill()", "log(range(300))"),
}


@pytest.mark.parametrize("case", CASES)
def test_one_warning_and_then_all_that_was_held_up_arrives(run_dir, on_disk, case):
    (warning,) = on_disk(*CASES[case], "free()", "log(range(300, 400))", "rec.close()")
    assert "Training goes on" in warning
    assert_whole(run_dir, 400)
    assert Run(run_dir).config == {"lr": 1}


def test_the_heartbeat_writes_what_was_held_up_with_no_further_call(run_dir, on_disk):
    on_disk(
        FILE_SIZE_LIMIT,
        *("state.HEARTBEAT_S = 0.02", "fill()", OPEN, "log(range(10))", "free()"),
        "while not os.path.exists(disk + '/run/recording/attempt-0001/phases-00000000.segment'):",
        "    time.sleep(0.01)",
        "rec.close()",
    )
    assert_whole(run_dir, 10)


def test_a_run_that_ends_on_a_full_disk_keeps_its_status_and_says_what_is_lost(run_dir, on_disk):
    warnings = on_disk(
        SMALL_DISK, OPEN, "log(range(9))", "fill()", "log(range(9, 300))", "rec.close('halted')"
    )
    assert len(warnings) == 2
    assert "never reached" in warnings[1]
    run = Run(run_dir)
    assert run.status == "halted"
    assert run.metrics()["step"].to_pylist()[:9] == list(range(9))


def refuse(*arguments):
    raise OSError(errno.EIO, "Input/output error")


def test_the_backlog_is_bounded_and_an_event_counts_what_it_dropped(run_dir, monkeypatch, warned):
    monkeypatch.setattr(journal, "MAX_BACKLOG_BYTES", 1000)
    with Recorder(run_dir) as rec:
        with monkeypatch.context() as patch:
            patch.setattr(os, "pwrite", refuse)
            for step in range(100):
                rec.log_step(step, **{f"x{step // 50}": step})
        rec.log_step(100, x1=100)
    run = Run(run_dir)
    *kept, last = run.metrics().to_pylist()
    assert [row["x0"] for row in kept] == list(range(len(kept)))
    assert last == {"step": 100, "x0": None, "x1": 100}
    (event,) = run.events().to_pylist()
    assert event["kind"] == "records_lost"
    assert event["message"].startswith(f"{100 - len(kept)} calls")
    assert (len(warned()), run.problems) == (1, [])


def test_strict_raises_the_disks_error_and_still_keeps_the_record(run_dir, monkeypatch):
    with Recorder(run_dir, strict=True) as rec, monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", refuse)
        with pytest.raises(OSError, match="Input/output"):
            rec.log_step(0, x=1)
    assert len(Run(run_dir).metrics()) == 1


def test_a_folder_that_cannot_be_made_raises_at_once(run_dir):
    run_dir.touch()
    with pytest.raises(NotADirectoryError):
        Recorder(run_dir)


def test_a_folder_that_goes_away_and_comes_back(run_dir, small_segments, warned):
    with Recorder(run_dir) as rec:
        for step in range(900):
            rec.log_step(step, x=step)
            if step == 10:
                away = run_dir.rename(run_dir.with_name("away"))
            elif step == 600:
                away.rename(run_dir)
    assert Run(run_dir).metrics()["x"].to_pylist() == list(range(900))
    assert len(warned()) == 1


def test_the_writer_of_a_deleted_run_leaves_a_new_run_there_alone(run_dir, small_segments, warned):
    old = Recorder(run_dir)
    old.log_step(0, x=1)
    shutil.rmtree(run_dir)
    with Recorder(run_dir) as new:
        for step in range(300):
            old.log_step(step, x=1)
            old.log_event("old")
            new.log_step(step, x=2)
        old.close("failed", "old")
        assert Run(run_dir).status == "running"
    run = Run(run_dir)
    assert run.metrics()["x"].to_pylist() == [2] * 300
    assert (len(run.events()), run.problems) == (0, [])
    assert "Deleted or moved" in warned()[0]


def test_data_is_synced_before_a_rename_and_by_flush(run_dir, small_segments, monkeypatch):
    synced, unsynced_renames = set(), []
    fsync, replace = os.fsync, os.replace

    def watch_fsync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def watch_replace(source, target):
        unsynced_renames.extend({os.stat(source).st_ino} - synced)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", watch_fsync)
    monkeypatch.setattr(os, "replace", watch_replace)
    with Recorder(run_dir) as rec:
        for step in range(200):
            rec.log_step(step, x=step)
        rec.log_event("last")
        rec.flush()
        [events] = run_dir.rglob("events-*")
        assert events.stat().st_ino in synced
    assert min(run_dir.rglob("metrics-*")).read_bytes().startswith(b"PAR1")
    assert unsynced_renames == []
