import subprocess
import sys
import textwrap
import time

import pytest

from torchrl_obs.recording import journal, recorder

PRELUDE = """
import multiprocessing, os, signal, sys, threading, time
from torchrl_obs import Recorder
run_dir = sys.argv[1]
def say(word="ready"):
    print(word, flush=True)
"""


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("RANK", "TORCHRL_OBS_JOB_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def without_git():
    """Spares a subprocess for each of the many recorders in a property test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder, "describe_environment", dict)
        yield


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 4096)


@pytest.fixture
def start(run_dir):
    """Starts a script that has ``Recorder``, ``run_dir`` and ``say``, with pipes to it."""
    processes = []

    def start(script, *, ready=False, under=()):
        code = PRELUDE + textwrap.dedent(script)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*under, sys.executable, "-c", code, run_dir], text=True, **pipes
        )
        processes.append(process)
        if ready:
            assert process.stdout.readline() == "ready\n", process.communicate()
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def finish(start):
    """Runs such a script to its end, and gives its output and its errors."""

    def finish(script, *, status=0, under=()):
        process = start(script, under=under)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == status, errors
        return output, errors

    return finish


@pytest.fixture
def wait_for():
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.002)

    return wait_for
