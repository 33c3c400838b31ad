"""How a run ended, and what it says of itself."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from torchrl_obs import Recorder, Run, __version__
from torchrl_obs.recording import state

WAITING = """
signal.signal(signal.SIGINT, signal.default_int_handler)
rec = Recorder(run_dir)
for step in range(8):
    rec.log_step(step, x=1)
say()
while True:
    time.sleep(0.01)
"""


@pytest.fixture
def an_hour_later(monkeypatch):
    return lambda: monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)


@pytest.mark.parametrize("ending", ["finished", "failed", "cancelled", "halted"])
def test_the_first_ending_stands_and_later_records_arrive(run_dir, ending, warned):
    with Recorder(run_dir) as rec:
        run = Run(run_dir)
        assert run.status == "running"
        rec.close(ending, None if ending == "finished" else "why")
    for step in range(2):
        rec.log_step(step, x=1)
    assert (run.status, run.error) == (ending, None if ending == "finished" else "why")
    assert (len(run.metrics()), run.attempts()[0].lead.last_step(), warned()) == (2, 1, [])


@pytest.mark.parametrize(
    ("error", "status", "text"),
    [
        (ValueError("bad \x1b[2J \ud800"), "failed", "ValueError: bad \\x1b[2J \\ud800"),
        (ValueError("\U0001f600" * 100_000), "failed", "ValueError: \U0001f600"),
        (SystemExit(3), "failed", "SystemExit: 3"),
        (SystemExit(0), "finished", ""),
        (KeyboardInterrupt(), "cancelled", "Interrupted"),
    ],
    ids=["escapes", "long", "exit 3", "exit 0", "Ctrl-C"],
)
def test_an_exception_in_a_with_block(run_dir, error, status, text):
    with pytest.raises(type(error)), Recorder(run_dir):
        raise error
    assert Run(run_dir).status == status
    assert (Run(run_dir).error or "").startswith(text)


@pytest.mark.parametrize("child", [False, True], ids=["script", "multiprocessing"])
@pytest.mark.parametrize("fails", [False, True], ids=["returns", "raises"])
def test_an_exit_without_close(run_dir, finish, child, fails):
    finish(
        f"""
        def train():
            Recorder(run_dir).log_step(1, x=1)
            1 / {int(not fails)}
        if {child}:
            process = multiprocessing.get_context("fork").Process(target=train)
            process.start()
            process.join()
        else:
            train()
        """,
        status=int(fails and not child),
    )
    run = Run(run_dir)
    assert run.metrics().to_pylist() == [{"step": 1, "x": 1}]
    assert run.status == ("failed" if fails else "finished")
    assert ("ZeroDivisionError" in (run.error or "")) == fails


@pytest.mark.parametrize(
    ("code", "exit_status", "status", "error"),
    [
        ("sys.exit(3)", 3, "failed", "SystemExit: 3"),
        ("try: 1 / 0\nexcept Exception: sys.exit(1)", 1, "failed", "ZeroDivisionError"),
        ("try: sys.exit('no data')\nfinally: print()", 1, "failed", "SystemExit: no data"),
        ("raise SystemExit(1)", 1, "failed", "SystemExit ended the program before total_steps"),
        ("rec.log_step(9, x=1); raise SystemExit", 0, "finished", ""),
        ("sys.exit(0)", 0, "finished", ""),
        ("try: sys.exit(1)\nexcept SystemExit: pass", 0, "finished", ""),
        ("threading.Thread(target=sys.exit, args=[1]).start()", 0, "finished", ""),
    ],
)
def test_a_system_exit_without_close(run_dir, finish, code, exit_status, status, error):
    script = f"rec = Recorder(run_dir, total_steps=9)\nrec.log_step(1, x=1)\n{code}"
    finish(script, status=exit_status)
    assert Run(run_dir).status == status
    assert (Run(run_dir).error or "").startswith(error)


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, "cancelled"), (signal.SIGTERM, "cancelled"), (signal.SIGKILL, "lost")],
)
def test_signals(run_dir, start, wait_for, number, status):
    process = start(WAITING, ready=True)
    run = Run(run_dir)
    assert run.status == "running"
    process.send_signal(number)
    wait_for(lambda: run.status == status)  # Also while it is a zombie.
    assert process.wait(60) == -number
    assert (run.status, run.attempts()[0].lead.last_step()) == (status, 7)


@pytest.mark.parametrize("first", [True, False], ids=["set before", "set after and chained"])
def test_a_users_sigterm_handler_is_left_alone(run_dir, finish, first):
    output, _ = finish(f"""
        from torchrl_obs import Run
        def handler(*arguments):
            if callable(previous):
                previous(*arguments)
            say("handled")
        if {first}:
            previous = signal.signal(signal.SIGTERM, handler)
        with Recorder(run_dir):
            if not {first}:
                previous = signal.signal(signal.SIGTERM, handler)
            signal.raise_signal(signal.SIGTERM)
            say(Run(run_dir).status)
        say(signal.getsignal(signal.SIGTERM) is handler)
    """)
    assert (output.split(), Run(run_dir).status) == (["handled", "running", "True"], "finished")


def test_close_puts_sys_exit_and_the_default_sigterm_handler_back(finish):
    finish("""
        before = sys.exit
        Recorder(run_dir).close()
        assert sys.exit is before
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    """)


def test_a_handler_may_close_in_the_middle_of_a_call(run_dir, finish):
    finish("""
        from torchrl_obs.recording import state
        state.HEARTBEAT_S = 0.001
        rec = Recorder(run_dir)
        signal.signal(signal.SIGTERM, lambda *_: rec.close("cancelled"))
        def pwrite(*arguments, pwrite=os.pwrite):
            if threading.current_thread() is threading.main_thread():
                os.pwrite = pwrite
                time.sleep(0.1)  # The heartbeat comes to wait for this call.
                signal.raise_signal(signal.SIGTERM)
            return pwrite(*arguments)
        os.pwrite = pwrite
        rec.log_event("once")
    """)
    assert (Run(run_dir).status, len(Run(run_dir).events())) == ("cancelled", 1)


def test_a_stopped_process_is_alive_but_its_copy_goes_stale(run_dir, start, an_hour_later):
    process = start(WAITING, ready=True)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    copy = shutil.copytree(run_dir, run_dir.with_name("copy"))
    an_hour_later()
    assert (Run(run_dir).status, Run(copy).status) == ("running", "lost")


def test_a_writer_on_another_host_goes_by_its_heartbeat(run_dir, start, wait_for, an_hour_later):
    elsewhere = """
import socket
from torchrl_obs.recording import state
socket.gethostname, state.HEARTBEAT_S = lambda: "elsewhere", 0.02
"""
    process = start(elsewhere + WAITING, ready=True)
    run, now = Run(run_dir), time.time()
    wait_for(lambda: run.attempts()[0].lead.state.time > now + 0.1)  # It logs nothing meanwhile.
    process.kill()
    process.wait()
    assert run.status == "running"
    an_hour_later()
    assert run.status == "lost"


def test_a_process_that_took_over_the_pid_is_not_the_writer(run_dir, monkeypatch):
    with Recorder(run_dir):
        started = state._seconds_after_boot
        monkeypatch.setattr(state, "_seconds_after_boot", lambda process: started(process) + 60)
        assert Run(run_dir).status == "lost"


def test_what_a_run_says_of_itself(run_dir, tmp_path, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True)

    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)  # A git hook sets these to the repository that it runs in.
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "first")
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "train.py"), "lr=1"])
    Recorder(run_dir, "grpo", {"lr": 1}, total_steps=9, job_url="https://example.com/7").close()
    info = Run(run_dir).attempts()[0].lead.info
    assert (info.algorithm, info.config, info.total_steps) == ("grpo", {"lr": 1}, 9)
    assert (info.job_url, info.environment["command"]) == ("https://example.com/7", sys.argv)
    assert info.environment["git_commit"] == git("rev-parse", "HEAD").strip()
    assert info.environment["versions"]["torchrl_obs"] == __version__


def test_no_secret_reaches_the_disk(run_dir, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--hf-token", "hunter2", "db.password=hunter2"])
    config = {"wandb": {"api_key": "hunter2"}, "max_new_tokens": 9}
    url = "https://me:hunter2@example.com/job?id=7&token=hunter2"
    signed = "https://example.com/ckpt-5?X-Amz-Expires=60&X-Amz-Signature=hunter2"
    rec = Recorder(run_dir, None, config, job_url=url)
    rec.log_event("checkpoint", 1, signed)
    with pytest.raises(OSError, match="401"), rec:
        raise OSError(f"401 for {url} with {config}, and for {signed}")
    stored = b"".join(path.read_bytes() for path in run_dir.rglob("*") if path.is_file())
    assert b"hunter2" not in stored
    run = Run(run_dir)
    assert run.config["max_new_tokens"] == 9
    assert "example.com/job?id=7" in run.error
    assert run.events()["message"].to_pylist() == [signed.replace("hunter2", "<redacted>")]


@pytest.mark.parametrize(
    "options",
    [
        {"job_url": "javascript:alert(1)"},
        {"start_step": -1},
        {"rank": 0.5},
        {"max_texts_per_step": "all"},
        {"trainer_config": "config.yaml"},
    ],
)
def test_wrong_arguments_raise_before_anything_is_created(run_dir, options):
    with pytest.raises((TypeError, ValueError)):
        Recorder(run_dir, **options)
    assert not run_dir.exists()
