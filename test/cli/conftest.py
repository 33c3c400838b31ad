import json
import math
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from torchrl_obs import Recorder
from torchrl_obs.cli.app import execute
from torchrl_obs.recording import journal


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def rows(self):
        assert self.status == 0, self.err
        return [line.split("\t") for line in self.out.splitlines()]

    def refusal(self):
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self.err
        return self.err


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, with its output in a pipe."""

    def run(*arguments):
        capsys.readouterr()
        return Result(execute(list(map(str, arguments))), *capsys.readouterr())

    return run


@pytest.fixture
def program():
    return str(Path(sys.executable).with_name("torchrl-obs"))


@pytest.fixture
def terminal(program):
    """Runs a command line in a pseudo-terminal, and gives all that it wrote there."""

    def run(*arguments, width=80):
        ours, theirs = pty.openpty()
        environment = os.environ | {"COLUMNS": str(width), "TERM": "xterm", "PYTHONUTF8": "1"}
        environment.pop("NO_COLOR", None)
        command, written = [program, *map(str, arguments)], b""
        with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
            os.close(theirs)
            with open(ours, "rb", buffering=0) as screen, suppress(OSError):
                while chunk := screen.read(1 << 16):
                    written += chunk
        return written.decode().replace("\r\n", "\n")

    return run


@pytest.fixture(params=["journal", "sealed"])
def storage(request, monkeypatch):
    if request.param == "sealed":
        monkeypatch.setattr(journal, "SEGMENT_BYTES", 1500)


@pytest.fixture
def run_dir(tmp_path, storage):
    """Steps 0, 2, ... 38, with four rollouts each, of which two keep their text."""
    path = tmp_path / "runs" / "grpo"
    with Recorder(
        path,
        algorithm="grpo",
        trainer_config={"optimizer": {"lr": 0.001}},
        total_steps=76,
        job_url="https://jobs.example/7",
        max_texts_per_step=2,
    ) as rec:
        for step in range(0, 40, 2):
            with rec.phase("train", step), rec.phase("forward", step):
                rec.log_step(step, reward_mean=step / 7, grad_norm=math.nan if step == 6 else -1.5)
            if step % 10 == 0:
                rec.log_step(step, eval_score=-math.inf if step == 20 else step)
                rec.log_event("checkpoint", step, f"ckpt-{step}")
            rec.log_samples(
                step,
                [
                    {
                        "prompt_text": f"question {step}",
                        "completion_text": f"answer {step}.{index}",
                        "reward_total": step + index / 4,
                        "reward_components": {"format": math.nan},
                        "advantage": -step - index / 4,
                        "completion_len": (step * 4 + index * 3) % 71,
                        "group_id": index,
                        "seed": index,
                    }
                    for index in range(4)
                ],
            )
    return path
