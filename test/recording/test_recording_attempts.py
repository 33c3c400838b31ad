"""Restarts, and several writers in one run."""

import json
import os
import shutil
import threading
from asyncio import CancelledError
from contextlib import suppress

import pytest

from torchrl_obs import Recorder, RecordingError, Run


def record(run_dir, steps, value, **options):
    with Recorder(run_dir, **options) as rec:
        for step in steps:
            rec.log_step(step, x=value)
            rec.log_samples(step, [{"reward_total": value}])
            rec.log_event(str(value), step)
            with rec.span(str(value), step):
                pass


def values(table, column="x"):
    return list(zip(table["step"].to_pylist(), map(float, table[column].to_pylist()), strict=True))


def assert_every_stream(run, expected):
    assert values(run.metrics()) == expected
    assert values(run.samples(), "reward_total") == expected
    assert values(run.events(), "kind") == expected
    assert values(run.phases(), "name") == expected


def writers(run_dir):
    return [[writer.info.rank for writer in a.writers] for a in Run(run_dir).attempts()]


def test_a_restart_replaces_from_its_first_step(run_dir, small_segments, warned):
    record(run_dir, range(16), 1)
    record(run_dir, range(10, 100), 2)
    assert_every_stream(Run(run_dir), [(n, 1 if n < 10 else 2) for n in range(100)])
    assert_every_stream(Run(f"{run_dir}@1"), [(n, 1) for n in range(16)])
    assert_every_stream(Run(f"{run_dir}@2"), [(n, 2) for n in range(10, 100)])
    assert warned() == []


def test_three_attempts_and_a_follower(run_dir):
    record(run_dir, range(10), 1, trainer_config={"lr": 1})
    follower = Run(run_dir)
    record(run_dir, range(6, 12), 2)
    assert_every_stream(follower, [(n, 1 if n < 6 else 2) for n in range(12)])
    record(run_dir, range(3, 5), 3, trainer_config={"lr": 3})
    assert_every_stream(follower, [(0, 1), (1, 1), (2, 1), (3, 3), (4, 3)])
    assert (follower.config, Run(f"{run_dir}@1").config) == ({"lr": 3}, {"lr": 1})
    with pytest.raises(RecordingError, match=r"no attempt 4\. It has: 1, 2, 3"):
        Run(f"{run_dir}@4")


def test_start_step_hides_what_came_after_the_checkpoint(run_dir):
    record(run_dir, range(10), 1)
    record(run_dir, [8], 2, start_step=5)
    assert_every_stream(Run(run_dir), [(n, 1) for n in range(6)] + [(8, 2)])


def test_at_start_step_only_what_is_logged_again_is_replaced(run_dir):
    with Recorder(run_dir) as rec:
        rec.log_step(5, loss=1, reward=1)
        rec.log_samples(5, [{"reward_total": 1}])
        rec.log_event("checkpoint")
    with Recorder(run_dir, start_step=5) as rec:
        rec.log_metrics({"reward": 2})
        rec.log_samples(None, [{"reward_total": 2}])
    run = Run(run_dir)
    assert run.metrics().to_pylist() == [{"step": 5, "loss": 1, "reward": 2}]
    assert values(run.samples(), "reward_total") == [(5, 2)]
    assert run.events()["kind"].to_pylist() == ["checkpoint"]


def test_what_a_restart_logs_before_it_knows_its_step_hides_nothing(run_dir):
    record(run_dir, range(1, 4), 1)
    with Recorder(run_dir) as rec:
        with rec.phase("load"):
            rec.log_metrics({"parameters": 7})
            rec.log_event("loaded")
        assert values(Run(run_dir).metrics("x")) == [(1, 1), (2, 1), (3, 1)]
        rec.log_step(3, x=2)
        assert values(Run(run_dir).metrics("x")) == [(1, 1), (2, 1), (3, 2)]
    assert Run(run_dir).events()["step"].to_pylist() == [None, 1, 2]


def test_a_folder_may_have_an_at_sign_in_its_name(tmp_path):
    record(tmp_path / "pass@2", [0], 1)
    assert len(Run(tmp_path / "pass@2").metrics()) == len(Run(tmp_path / "pass@2@1").metrics()) == 1


@pytest.mark.parametrize("options", [{"rank": 1}, {"join": True}])
def test_a_late_joiner_hides_nothing_and_stays_with_its_attempt(run_dir, options, warned):
    record(run_dir, range(4), 1)
    record(run_dir, [1], 3, **options)
    assert values(Run(run_dir).metrics()) == [(0, 1), (1, 2), (2, 1), (3, 1)]
    record(run_dir, [3], 5)
    assert values(Run(run_dir).metrics()) == [(0, 1), (1, 2), (2, 1), (3, 5)]
    assert writers(run_dir) == [[0, options.get("rank", 0)], [0]]
    assert warned() == []


def test_the_rank_comes_from_the_environment(run_dir, monkeypatch):
    for rank in ("-1", "3"):
        monkeypatch.setenv("RANK", rank)
        record(run_dir, [0], 1)
    assert Run(run_dir).samples(["attempt", "rank"]).to_pylist() == [
        {"step": 0, "attempt": 1, "rank": 0},
        {"step": 0, "attempt": 1, "rank": 3},
    ]


@pytest.mark.parametrize("restart", [False, True])
def test_a_rank_that_opens_before_its_rank_0_belongs_with_it(run_dir, restart):
    if restart:
        record(run_dir, range(4), 1)
    with Recorder(run_dir, rank=1) as early:
        early.log_step(2, x=4)
        record(run_dir, [2], 2)
        assert writers(run_dir) == [[0]] * restart + [[0, 1]]
    assert values(Run(run_dir).metrics()) == [(0, 1), (1, 1)] * restart + [(2, 3)]


def test_an_evaluation_job_that_logged_before_a_restart_is_replaced_with_its_attempt(run_dir):
    record(run_dir, range(4), 1)
    with Recorder(run_dir, join=True) as job:
        job.log_step(3, score=1)
        record(run_dir, [2], 2)
    assert writers(run_dir) == [[0, 0], [0]]
    assert Run(run_dir).metrics().column_names == ["step", "x"]


def test_ranks_that_were_killed_do_not_move_to_a_quick_restart(run_dir, finish):
    finish(
        """
        for rank in (0, 1):
            Recorder(run_dir, rank=rank).log_step(0, x=1)
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        status=-9,
    )
    record(run_dir, [0], 2)
    assert writers(run_dir) == [[0, 1], [0]]
    assert values(Run(run_dir).metrics()) == [(0, 2)]


def test_forked_children_write_their_own_files_and_do_not_end_the_run(run_dir, finish):
    output, errors = finish("""
        from torchrl_obs import Run
        def child(number):
            for step in range(200):
                rec.log_event(str(number), step)
        with Recorder(run_dir) as rec:
            rec.log_event("before", 0)
            fork = multiprocessing.get_context("fork")
            children = [fork.Process(target=child, args=[n]) for n in range(3)]
            children.append(fork.Process(target=int))
            for process in children:
                process.start()
            child("parent")
            for process in children:
                process.join()
            if os.fork() == 0:
                child("bare")
                sys.exit()
            os.wait()
            say(Run(run_dir).status)
    """)
    assert (output, errors) == ("running\n", "")
    run = Run(run_dir)
    events = [(row["kind"], row["step"]) for row in run.events().to_pylist()]
    expected = [(kind, n) for kind in ("0", "1", "2", "parent", "bare") for n in range(200)]
    assert sorted(events) == sorted([("before", 0), *expected])
    assert [writer.status for writer in run.attempts()[0].writers] == ["finished"] * 5


def test_a_child_forked_while_a_thread_logs_does_not_hang(run_dir, finish):
    finish("""
        rec, done = Recorder(run_dir), threading.Event()
        def log():
            while not done.is_set():
                rec.log_step(0, x=1)
        thread = threading.Thread(target=log)
        thread.start()
        for number in range(10):
            if os.fork() == 0:
                rec.log_event("child", number)
                os._exit(0)
            os.wait()
        done.set()
        thread.join()
    """)
    assert Run(run_dir).events()["step"].to_pylist() == list(range(10))


def test_threads(run_dir, small_segments, warned):
    def work(name):
        for step in range(150):
            with rec.span(name, step), rec.span("inner", step):
                rec.log_step(step, **{name: step, "time/calls_s": 1})
                rec.log_samples(step, [{"group_id": name}])

    with Recorder(run_dir) as rec:
        threads = [threading.Thread(target=work, args=[name], name=name) for name in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    run, steps = Run(run_dir), list(range(150))
    assert run.metrics().to_pydict() == dict.fromkeys(["step", *"abcd"], steps) | {
        "time/calls_s": [4] * 150
    }
    assert sorted(run.samples()["group_id"].to_pylist()) == sorted("abcd" * 150)
    inner = [row for row in run.phases().to_pylist() if row["name"] == "inner"]
    assert [(row["parent"], row["depth"]) for row in inner] == [(r["thread"], 1) for r in inner]
    assert (len(inner), warned()) == (600, [])


def test_runs_started_at_once_get_an_attempt_each_and_a_warning(run_dir, finish):
    _, errors = finish("""
        fork = multiprocessing.get_context("fork")
        barrier = fork.Barrier(4)
        def main(number):
            from torchrl_obs.recording import recorder
            recorder.describe_environment = dict  # So that they reach the folder together.
            barrier.wait()
            with Recorder(run_dir, trainer_config={"number": number}) as rec:
                barrier.wait()
                for step in range(50):
                    rec.log_step(step, x=number)
        children = [fork.Process(target=main, args=[n]) for n in range(4)]
        for process in children:
            process.start()
        for process in children:
            process.join()
    """)
    assert errors.count("seems to be running still") == 3
    runs = [Run(f"{run_dir}@{n}") for n in (1, 2, 3, 4)]
    assert sorted(run.config["number"] for run in runs) == [0, 1, 2, 3]
    for run in [*runs, Run(run_dir)]:
        assert values(run.metrics()) == [(n, run.config["number"]) for n in range(50)]


def test_a_follower_sees_a_new_run_in_the_place_of_a_deleted_one(run_dir):
    record(run_dir, range(3), 1)
    follower = Run(run_dir)
    assert_every_stream(follower, [(0, 1), (1, 1), (2, 1)])
    shutil.rmtree(run_dir)
    record(run_dir, [7], 2)
    assert_every_stream(follower, [(7, 2)])


def test_a_newer_format_is_refused_by_name(run_dir):
    record(run_dir, [0], 1)
    (run_dir / "recording/format.json").write_text(json.dumps({"format_version": 2, "more": 1}))
    for open_it in (Run, Recorder, lambda path: Recorder(path, join=True)):
        with pytest.raises(RecordingError, match=r"format version 2.*up to 1\. Upgrade"):
            open_it(run_dir)
    assert sorted(os.listdir(run_dir / "recording")) == ["attempt-0001", "format.json"]


def test_a_path_with_no_run(tmp_path):
    with pytest.raises(RecordingError, match="does not exist"):
        Run(tmp_path / "none")
    with pytest.raises(RecordingError, match="holds no recording"):
        Run(tmp_path)


def test_an_early_step_logged_first_does_not_hide_the_run_up_to_its_checkpoint(run_dir):
    record(run_dir, range(5), 1)
    with Recorder(run_dir, start_step=3) as rec:
        rec.log_step(0, parameters=7)
        rec.log_step(4, x=2)
    assert values(Run(run_dir).metrics(["x"])) == [(0, 1), (1, 1), (2, 1), (3, 1), (4, 2)]


def test_what_an_evaluation_job_logs_after_a_restart_is_in_view(run_dir):
    record(run_dir, range(4), 1)
    with Recorder(run_dir, join=True) as job:
        job.log_step(1, score=1)
        record(run_dir, [2, 3], 2)
        job.log_step(3, score=2)
    assert values(Run(run_dir).metrics(["score"]), "score") == [(1, 1), (3, 2)]


def test_other_ranks_do_not_double_the_checkpoints_step(run_dir):
    for value, start_step in (1, 0), (2, 10):
        with Recorder(run_dir, start_step=start_step) as main:
            main.log_step(11, other=0)
            record(run_dir, [10], value, rank=1)
    run = Run(run_dir)
    assert values(run.metrics(["x"])) == values(run.samples(), "reward_total") == [(10, 2)]


def test_the_error_of_another_rank_is_shown(run_dir):
    main = Recorder(run_dir)
    with pytest.raises(MemoryError), Recorder(run_dir, rank=1):
        raise MemoryError("CUDA out of memory")
    main.close("cancelled", "Stopped.")
    assert Run(run_dir).error.startswith("Stopped.\nA writer of rank 1 failed: MemoryError: CUDA")


@pytest.mark.parametrize(
    ("error", "status"),
    [(ZeroDivisionError, "failed"), (CancelledError, "cancelled"), (GeneratorExit, "finished")],
)
def test_close_in_a_finally_block_sees_the_exception(run_dir, error, status):
    rec = Recorder(run_dir)
    with suppress(error):
        try:
            raise error
        finally:
            rec.close()
    assert Run(run_dir).status == status
