"""``mode=async`` as a user runs it, each time in a process and on a Ray of its own."""

import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from statistics import fmean

import psutil
import pytest
from local_ray import ray_environment
from readback import tensorboard_curves

from torchrl_obs import Run
from torchrl_obs.profile.timeline.timeline import read_timeline

# These only keep a hang from blocking the suite.
RUN_TIMEOUT_S, EXIT_TIMEOUT_S = 600, 60
NODE = [sys.executable, str(Path(__file__).with_name("ray_node.py"))]
UNSHARE = ["unshare", "--map-root-user", "--mount", "--uts"]


def wait_until(condition, timeout_s):
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.25)
    return condition()


class Job:
    """A recipe's process, and those that it has been seen to start."""

    def __init__(self, script, overrides):
        self.log = Path("errors.log").resolve()
        with self.log.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, script, "mode=async", "run_dir=run", *overrides],
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        self.family = {psutil.Process(self.process.pid)}

    def running(self):
        alive = []
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def has_ended(self):
        if self.process.poll() is None:
            self.family.update(psutil.Process(self.process.pid).children(recursive=True))
        return self.process.returncode is not None

    def finish(self, status=0):
        """Returns what it said besides its progress bar, once nothing of it is left running."""
        wait_until(self.has_ended, RUN_TIMEOUT_S)
        said = self.log.read_text()
        assert self.process.returncode == status, said
        assert "Traceback" not in said
        assert wait_until(lambda: not self.running(), EXIT_TIMEOUT_S), self.running()
        return [line for line in said.splitlines() if line.strip() and "%|" not in line]

    def kill(self):
        self.has_ended()
        for process in self.running():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@pytest.fixture
def start(scripts, tmp_path_factory):
    os.environ.update(ray_environment(tmp_path_factory.mktemp("home")))
    # Ray gives its workers so low a priority that on a busy machine they take a minute to start.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
    with ExitStack() as cleanup:

        def start_job(recipe, *overrides):
            job = Job(scripts[recipe], overrides)
            cleanup.callback(job.kill)
            return job

        yield start_job


@pytest.fixture
def cluster(start, scripts, tmp_path):
    """The address of two nodes. To the worker, the working directory and the recipes are empty."""
    hide = [
        shlex.join(["mount", "-t", "tmpfs", "hidden", str(folder)])
        for folder in (tmp_path, scripts["grpo"].parents[1])
    ]
    isolated = [*UNSHARE, "sh", "-c", " && ".join([*hide, 'hostname localhost && exec "$@"']), "sh"]
    try:
        subprocess.run([*isolated, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"hiding files from a worker needs a mount namespace: {error}")

    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": "/"}
    with subprocess.Popen(NODE, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        with subprocess.Popen([*isolated, *NODE, address], **pipes) as worker:
            assert worker.stdout.readline() == "joined\n"
            yield address


def curve(name):
    return [value for _, value in tensorboard_curves(Path("run/tensorboard"))[name]]


def phases_by_process():
    found = {}
    for span in Run("run").phases().to_pylist():
        found.setdefault(span["process"], set()).add(span["name"])
    return found


def intervals(*names):
    spans = [span for span in Run("run").phases().to_pylist() if span["name"] in names]
    return [(span["start"], span["start"] + span["duration_s"]) for span in spans]


def reward_that(action, after_rounds):
    """Overrides for a reward function that does something else once it has served some rounds."""
    Path("score.py").write_text(
        "import itertools, os, pathlib, time\n"
        "calls = itertools.count()\n"
        "def reward(response, example):\n"
        f"    if next(calls) >= 32 * {after_rounds}:\n"
        f"        {action}\n"
        "    return len(response)\n"
    )
    return ["task.reward=score.py:reward"]


@pytest.mark.parametrize("recipe", ["grpo", "ei"])
def test_learns_and_logs_every_process_to_one_run(recipe, start):
    assert start(recipe, "train.rounds=60", "halt=true").finish() == []

    rewards = curve("rollout/reward_mean")
    assert len(rewards) == 60
    assert fmean(rewards[-10:]) - fmean(rewards[:10]) >= 0.3
    assert Run("run").status == "finished"
    assert Run("run").samples().num_rows == 60 * 32
    assert 0 < max(curve("batch/staleness_max")) <= 3
    assert 0 < min(curve("buffer/utilization")) <= max(curve("buffer/utilization")) <= 1
    assert curve("buffer/write_count")[-1] == curve("buffer/data_read_count")[-1]
    assert len(curve("weight_sync/latency_s")) > 45
    phases = phases_by_process()
    making_a_round = {"generate", "log_probs", "advantage", "log"}
    assert phases.pop("collector-0") == making_a_round | {"write_buffer", "load_weights"}
    (trainer,) = phases.values()
    assert trainer >= {"wait_for_rollouts", "train", "publish_weights", "checkpoint"}
    working = product(intervals("generate", "log_probs", "write_buffer"), intervals("train"))
    assert any(max(a[0], b[0]) < min(a[1], b[1]) for a, b in working)


def test_staleness_equals_the_delay_of_weight_sync(start):
    options = ["ray.collectors=2", "ray.rounds_ahead=2", "ray.weight_sync_every=3"]
    start("grpo", *options, "train.rounds=10", "train.kl_coeff=0.01", "profile.steps=[6]").finish()

    # Weights leave after rounds 3 and 6, and are first used two rounds later. A round has 2 steps.
    sampled_with = [0] * 10 + [6] * 6 + [12] * 4
    staleness = [step - version for step, version in enumerate(sampled_with)]
    assert curve("batch/policy_version_min") == sampled_with
    for name in "batch/staleness_mean", "batch/staleness_max", "buffer/staleness_max":
        assert curve(name) == staleness
    assert [kl > 1e-6 for kl in curve("policy/kl_to_sampling")] == [age > 0 for age in staleness]
    assert curve("policy/kl_to_ref")[0] == pytest.approx(0, abs=1e-9)
    assert len(curve("weight_sync/latency_s")) == 2 * 2
    assert phases_by_process().keys() > {"collector-0", "collector-1"}
    stages = {stage.stage for stage in read_timeline("run/profiles/step-6", workers=1).stage_rows}
    assert stages > {"publish_weights", "wait_for_rollouts", "train", "optimizer"}


def test_ctrl_c_with_a_stuck_collector_and_then_a_resume_until_the_reward_raises(start):
    stuck = reward_that("pathlib.Path('stuck').touch(); time.sleep(9999)", after_rounds=2)
    job = start("grpo", *stuck, "checkpoint.every=2")
    ready = [Path("stuck"), Path("run/checkpoints/round-000002")]
    assert wait_until(lambda: job.has_ended() or all(map(Path.exists, ready)), RUN_TIMEOUT_S)
    sockets = [s for p in job.running() for s in p.net_connections() if s.status == "LISTEN"]
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} == {"127.0.0.1"}

    os.killpg(job.process.pid, signal.SIGINT)  # As a terminal does.
    assert wait_until(lambda: "A second signal" in job.log.read_text(), EXIT_TIMEOUT_S)
    time.sleep(0.5)
    os.killpg(job.process.pid, signal.SIGINT)
    _, hint = job.finish(130)
    assert hint == "Interrupted. Go on from round-000002 with run_dir=run resume=true"

    reward_that("1 / 0", after_rounds=3)
    (error,) = start("grpo", "resume=true", "ray.rounds_ahead=0").finish(2)
    assert error.startswith("error: collector-0: echo task: the reward function raised ZeroDiv")
    assert Run("run").status == "failed"
    assert curve("batch/policy_version_min") == [0, 0, 0, 0, 4, 4, 6, 6, 8, 8]
    assert curve("buffer/write_count")[-1] == 5 * 32
    # With nothing ahead, a round's first step is on the very weights that the collector was sent.
    assert curve("policy/kl_to_sampling")[4::2] == pytest.approx([0, 0, 0], abs=1e-9)
    assert min(curve("policy/kl_to_sampling")[5::2]) > 1e-5


def test_the_rewards_that_collectors_log_halt_the_trainer(start):
    policy = ["halt_policy.min_severity=warning", "halt_policy.signatures=[reward_collapse]"]
    collapsing = reward_that("return len(response) - 100", after_rounds=15)
    said = start("grpo", *collapsing, "halt=true", *policy, "checkpoint.every=10").finish()

    run = Run("run")
    *_, halt, saved = run.events(["kind", "message"]).to_pylist()
    assert said[-1] == f"torchrl_obs: Halting at step {halt['step']}, for reward_collapse."
    assert (run.status, halt["kind"], saved["kind"]) == ("halted", "auto_halt", "checkpoint")
    assert 2 * 15 < halt["step"] <= saved["step"] == len(curve("training/grad_norm")) < 2 * 60
    assert Path(saved["message"]).is_dir()
    assert Path("run/checkpoints/round-000010").is_dir()


def test_sigterm_to_all_processes_saves_and_stops_ray(start):
    job = start("grpo", *reward_that("pathlib.Path('running').touch()", after_rounds=3))
    assert wait_until(lambda: job.has_ended() or Path("running").exists(), RUN_TIMEOUT_S)

    os.killpg(job.process.pid, signal.SIGTERM)  # As a scheduler does. It ends the collector too.
    said = job.finish(143)
    (saved,) = Path("run/checkpoints").iterdir()
    assert said[-1] == f"Interrupted. Go on from {saved.name} with run_dir=run resume=true"
    assert 2 * int(saved.name[-6:]) == len(curve("training/grad_norm"))
    assert Run("run").status == "cancelled"


def test_a_collector_that_dies_ends_the_run(start):
    said = start("grpo", *reward_that("os._exit(1)", after_rounds=1)).finish(1)

    assert said[-1].startswith("error: collector-0 died: ")
    assert Run("run").status == "failed"
    assert len(curve("training/grad_norm")) == 2


def test_a_worker_that_sees_none_of_the_trainers_files(cluster, start, own_task, scripts):
    private = [Path(name).resolve() for name in ("run", "prompts.jsonl", "score.py", "my-qwen")]
    private = list(map(str, [*private, scripts["grpo"]]))
    Path("neighbour.py").write_text(f"PRIVATE = {private}\n")
    Path("bonus.txt").write_text("0.25")
    Path("my-qwen/own.py").write_text(
        "from transformers import GPT2LMHeadModel\nclass Model(GPT2LMHeadModel): ...\n"
    )
    config = json.loads(Path("my-qwen/config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "own.Model"}
    Path("my-qwen/config.json").write_text(json.dumps(config))
    os.environ["HF_MODULES_CACHE"] = str(Path("modules").resolve())
    Path("score.py").write_text(
        "import os\n"
        "bonus = float(open('bonus.txt').read())\n"
        "def reward(response, example):\n"
        "    from neighbour import PRIVATE\n"
        "    seen = sum(map(os.path.exists, PRIVATE))\n"
        "    return {'letter': example['letter'] in response, 'seen': seen, 'bonus': bonus}\n"
    )
    options = [*own_task, f"ray.address={cluster}", "model.trust_remote_code=true"]
    said = start("grpo", *options, "run_dir=without_the_file").finish(1)
    assert said[-1].startswith("error: collector-0 died: InputError: cannot load score.py")
    assert said[-1].endswith("'bonus.txt'")

    options += ["ray.files=[bonus.txt]", "train.rounds=4", "train.batch_size=16"]
    start("grpo", *options).finish()

    assert all(map(os.path.exists, private))
    assert curve("rollout/reward/seen_mean") == [0] * 4
    assert curve("rollout/reward/bonus_mean") == [0.25] * 4
    assert curve("batch/staleness_max") == [0, 1, 2, 3, 2, 3, 2, 3]
    assert Run("run").samples().num_rows == 4 * 32
    hosts = {(span["name"], span["host"]) for span in Run("run").phases().to_pylist()}
    assert {host for name, host in hosts if name == "generate"} == {"localhost"}
    assert {host for name, host in hosts if name == "train"} == {socket.gethostname()}
