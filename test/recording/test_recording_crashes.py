"""A writer that is killed, interrupted or copied at any moment."""

import random
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter

import numpy as np
import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import layout

STREAMS = ("metrics", "samples", "events", "phases")

# Forks a writer for each line that it is sent, and kills it at the next. A writer counts in a
# shared file the calls that have returned, and the seals that have begun and ended.
FORKER = """
import numpy as np
from torchrl_obs.recording import journal, writer

def write(folder, counts, steps):
    rec = Recorder(folder, strict=True)
    for step in range(steps):
        rec.log_step(step, **{"a": step, "time/calls_s": 1.0, f"b{step % 3}": -step})
        counts[0] += 1
        rec.log_samples(step, [{"completion_text": f"text {step}", "reward_total": step}])
        counts[1] += 1
        rec.log_event("tick", step, f"text {step}")
        counts[2] += 1
        with rec.span(f"text {step}", step):
            time.sleep(0.0002)
        counts[3] += 1
    return rec

def counted(*segment, seal=writer.seal):
    counts[4] += 1
    seal(*segment)
    counts[5] += 1

os.environ["PATH"] = ""  # No git, which is slow to start.
writer.seal, journal.SEGMENT_BYTES, counts = counted, 512, [0] * 6
write(run_dir, counts, 20).close()  # Imports all that a writer needs.
say()
for line in sys.stdin:
    number, journal.SEGMENT_BYTES = map(int, line.split())
    counts = np.memmap(f"{run_dir}-{number}.counts", np.int64, "r+")
    if (pid := os.fork()) == 0:
        rec = write(f"{run_dir}-{number}", counts, 2000)
        signal.pause()
    sys.stdin.readline()
    os.kill(pid, signal.SIGKILL)
    say(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


def count_records(run):
    """How many records each stream has. They must be 0, 1, 2... once each, and whole."""
    metrics = run.metrics().to_pydict()
    steps = list(range(len(metrics["step"])))
    assert metrics["step"] == metrics.get("a", []) == steps
    assert metrics.get("time/calls_s", []) == [1.0] * len(steps)  # A second copy would add to it.
    assert [metrics[f"b{step % 3}"][step] for step in steps] == [-step for step in steps]
    counts = [len(steps)]
    for stream, column in zip(STREAMS[1:], ("completion_text", "message", "name"), strict=True):
        table = getattr(run, stream)([column])
        assert table.to_pylist() == [{"step": n, column: f"text {n}"} for n in range(len(table))]
        counts.append(len(table))
    return np.array(counts)


def test_kill_9_at_200_random_moments_loses_and_repeats_nothing(run_dir, start, wait_for):
    forker = start(FORKER, ready=True)
    rng, landed = random.Random(0), Counter()

    def send(line):
        print(line, file=forker.stdin, flush=True)

    for number in range(200):
        folder = run_dir.with_name(f"run-{number}")
        counts = np.memmap(f"{folder}.counts", np.int64, "w+", shape=6)
        send(f"{number} {rng.choice([512, 2048, 8192])}")
        # Half the clocks start at the first record, and half at the first seal.
        wait_for(lambda counts=counts, index=4 * (number % 2): counts[index])
        killer = threading.Timer(rng.uniform(0, 0.04), send, ["kill"])
        killer.start()
        follower = Run(folder)
        while killer.is_alive():
            returned = counts[:4].copy()
            assert (count_records(follower) >= returned).all()
        assert int(forker.stdout.readline()) == -signal.SIGKILL

        found = count_records(follower)
        assert (found == count_records(Run(folder))).all()
        assert (found >= counts[:4]).all()
        assert (found - counts[:4]).sum() <= 1  # The call that the kill cut short.
        assert follower.status == "lost"
        assert [problem for problem in follower.problems if "torn" not in problem] == []
        landed["in a seal" if counts[4] > counts[5] else "between seals"] += 1
        landed["after a seal"] += bool(counts[5])
        landed["beside a draft"] += any(folder.rglob(".*.tmp"))
        shutil.rmtree(folder)
    print(landed)
    assert min(landed["in a seal"], landed["after a seal"]) >= 20, landed
    assert min(landed["between seals"], landed["beside a draft"]) >= 1, landed


def test_a_signal_handler_may_log_flush_or_raise_in_the_middle_of_a_call(run_dir, finish):
    output, errors = finish("""
        from torchrl_obs.recording import journal
        journal.SEGMENT_BYTES = 20_000
        rec = Recorder(run_dir)
        rec.log_step(0, **{"time/calls_s": 1})
        ticks, armed, returned = 0, False, []

        def handler(*_):
            global ticks, armed
            if armed:
                armed, ticks = False, ticks + 1
                if ticks % 2:
                    raise KeyboardInterrupt
                rec.log_metrics({"time/ticks_s": 1}, 0)

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        step = 0
        while ticks < 1000:
            step += 1
            try:
                armed = True
                rec.log_step(step, **{"time/calls_s": 1})
                armed = False
                returned.append(step)
            except KeyboardInterrupt:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        rec.close()
        print(*returned)
    """)
    run = Run(run_dir)
    metrics = run.metrics().to_pydict()
    assert set(metrics["step"]) >= set(map(int, output.split()))
    assert set(metrics["time/calls_s"]) == {1.0}
    assert metrics["time/ticks_s"][0] == 500
    assert (run.problems, errors) == ([], "")


@pytest.mark.parametrize("trial", range(3))
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_busy_writer_that_is_stopped_repeats_nothing(run_dir, start, number, trial):
    process = start(
        """
        import itertools
        from torchrl_obs.recording import journal
        journal.SEGMENT_BYTES = 50_000
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rec = Recorder(run_dir)
        for step in itertools.count():
            rec.log_step(step, **{"time/calls_s": 1})
            if step == 3000:
                say()
        """,
        ready=True,
    )
    time.sleep(0.02 * trial)
    process.send_signal(number)
    assert process.wait(60) == -number
    run = Run(run_dir)
    metrics = run.metrics().to_pydict()
    assert metrics["step"] == list(range(max(3001, len(metrics["step"]))))
    assert set(metrics["time/calls_s"]) == {1.0}
    assert (run.status, run.problems) == ("cancelled", [])


def test_copies_of_a_run_that_is_being_written_and_sealed_are_sound(run_dir, start, wait_for):
    forker = start(FORKER, ready=True)
    counts = np.memmap(f"{run_dir}-0.counts", np.int64, "w+", shape=6)
    print("0 8192", file=forker.stdin, flush=True)
    try:
        wait_for(lambda: counts[5])
        for number in range(10):
            returned, copy = counts[:4].copy(), run_dir.with_name(f"copy-{number}")
            errors = subprocess.run(["cp", "-r", f"{run_dir}-0", copy], capture_output=True).stderr
            assert all(b".tmp" in line for line in errors.splitlines())
            assert (count_records(run := Run(copy)) >= returned).all()
            assert run.problems == []
    finally:
        print("kill", file=forker.stdin, flush=True)
        forker.stdout.readline()


def test_a_copy_taken_while_a_seal_waits_to_rename(run_dir, tmp_path, small_segments, monkeypatch):
    copies, replace = [], layout.Path.replace

    def copy_first(draft, target):
        if target.suffix == ".segment" and not copies:
            copies.append(shutil.copytree(run_dir, tmp_path / "copy"))
        return replace(draft, target)

    monkeypatch.setattr(layout.Path, "replace", copy_first)
    with Recorder(run_dir) as rec:
        rec.log_samples(0, [{"reward_total": n} for n in range(500)])
    assert any(copies[0].rglob(".*.tmp"))
    for run in (Run(copies[0]), Run(run_dir)):
        assert run.samples()["reward_total"].to_pylist() == list(range(500))
        assert run.problems == []
