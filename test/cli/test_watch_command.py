import json
import math
import subprocess

import pytest
from chat_server import SECRET, ChatServer

from torchrl_obs import Recorder
from torchrl_obs.doctor.synth import synthesize


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("TORCHRL_OBS_WEBHOOK", raising=False)


def test_follows_a_live_run_from_another_process(program, tmp_path, monkeypatch):
    command = [program, "watch", tmp_path / "run", "--poll", "0.02", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with ChatServer() as server:
        monkeypatch.setenv("TORCHRL_OBS_WEBHOOK", server.url)
        with subprocess.Popen(command, **pipes) as watch:
            try:
                assert "Waiting for the run" in watch.stderr.readline()
                with Recorder(tmp_path / "run") as rec:
                    for step in range(200):
                        rec.log_step(step, grad_norm=1.0 if step < 100 else math.nan)
                    finding = json.loads(watch.stdout.readline())
                out, err = watch.communicate(timeout=60)
            finally:
                watch.kill()
    assert (finding["event"], finding["signature"]) == ("finding", "grad_pathology")
    assert (json.loads(out)["status"], watch.returncode) == ("finished", 1)
    assert len(server.accepted) == 1
    assert SECRET not in out + err


def test_prints_each_finding_once(cli, tmp_path):
    synthesize(tmp_path / "run", "kl_blowup")
    with ChatServer() as server:
        server.answers = [(404, {})]
        first, second = (cli("watch", tmp_path / "run", "--webhook", server.url) for _ in "12")
    assert (first.status, second.status) == (1, 1)
    assert "CRITICAL    kl_blowup" in first.out
    assert "kl_blowup" not in second.out
    assert "status 404" in first.err
    assert SECRET not in first.out + first.err
    assert server.accepted[0].startswith("run (synthetic): kl_blowup (critical")
    assert "kl_blowup" in cli("watch", tmp_path / "run", "--state", tmp_path / "other").out


def test_symptoms_leave_the_checkpoint_and_rollouts_to_their_cause(cli, tmp_path):
    synthesize(tmp_path / "run", "kl_blowup")
    cause, *others = cli("watch", tmp_path / "run").out.strip().split("\n\n")
    symptoms = [block for block in others if "as a symptom of kl_blowup" in block]
    assert "\nrollouts\t" in cause
    assert symptoms
    for block in symptoms:
        assert {line.split("\t")[0] for line in block.splitlines()[1:]} == {"when", "what", "try"}


@pytest.mark.parametrize(
    ("status", "label"), [("halted", "reason"), ("cancelled", "reason"), ("failed", "error")]
)
def test_only_a_failure_is_called_an_error(cli, tmp_path, status, label):
    recorder = Recorder(tmp_path / "run")
    recorder.log_step(1, loss=0.5)
    recorder.close(status, "why")
    assert [label, "why"] in cli("watch", tmp_path / "run").rows()


def test_a_console_log_that_ends_in_a_crash(cli, tmp_path):
    rows = "".join(f"{{'loss': 0.1, 'reward': 0.5, 'epoch': 0.{n}}}\n" for n in range(1, 4))
    crash = 'Traceback (most recent call last):\n  File "t.py", line 1\nRuntimeError: no memory\n'
    (log := tmp_path / "slurm-1.out").write_text(rows)
    assert cli("watch", log, "--once").out == ""
    log.write_text(rows + crash)
    assert ["error", "RuntimeError: no memory"] in cli("watch", log).rows()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--poll", "0"], "--poll"),
        (["run", "--poll", "nan"], "--poll"),
        (["run", "--signal", "luck=x"], "no signal 'luck'"),
        (["run", "--webhook", f"127.0.0.1/{SECRET}"], "http or https"),
        (["run", f"http://127.0.0.1/{SECRET}"], "extra argument"),
        (["run", "--poll", f"http://127.0.0.1/{SECRET}"], "--poll"),
        ([f"http://127.0.0.1/{SECRET}"], "RUN is a path"),
    ],
)
def test_bad_input_is_refused_without_the_url(cli, arguments, cause):
    message = cli("watch", *arguments).refusal()
    assert cause in message
    assert SECRET not in message
