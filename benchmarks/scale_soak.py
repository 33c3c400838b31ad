"""``scale.py --soak``: one fast writer, followed by a ``Run``, ``watch`` and the dashboard."""

import multiprocessing
import subprocess
import threading
import time
from pathlib import Path

import psutil
from large_run import METRICS, Training
from recording import COMMANDS, table
from scale import Dashboard, dashboard

from torchrl_obs import Recorder, Run

ROWS, POLL_S, WRITES_A_SECOND = 10, 2.0, 10


def write(run: Path, seconds: float, rate: float) -> None:
    steps, at_once = round(seconds * rate), max(1, round(rate / WRITES_A_SECOND))
    with Recorder(run, total_steps=steps) as recorder:
        training, start = Training(recorder, 0, steps), time.monotonic()
        for first in range(1, steps + 1, at_once):
            training.run(first, min(first + at_once - 1, steps))
            time.sleep(max(0, start + first / rate - time.monotonic()))


def read(path: Path) -> None:
    """Take what is new at each look. In the end every step must have come, and once."""
    run, last, has_ended = Run(path), 0, False
    while not has_ended:
        time.sleep(POLL_S)
        has_ended, news = run.status != "running", (last + 1, None)
        steps = run.metrics(METRICS, news)["step"].to_pylist()
        assert steps == list(range(last + 1, last + 1 + len(steps))), (last, steps[:1])
        last += len(steps)
        run.samples(steps=news), run.phases(steps=news)
    assert last == run.attempts()[-1].lead.info.total_steps
    assert not run.problems, run.problems


def browse(server: Dashboard, ended: threading.Event, errors: list[str]) -> None:
    while not ended.wait(POLL_S):
        try:
            server.overview("run=run")
            server.get("rollouts?run=run")
        except OSError as error:
            errors.append(f"A request failed: {error}")


def print_growth(run: Path, seconds: float, pids: dict[str, int]) -> None:
    table("After", "Steps", "On disk", "Metrics as float64", *(f"{name}, CPU" for name in pids))
    start, stretch = time.monotonic(), 0.9 * seconds / ROWS
    spent = dict.fromkeys(map(psutil.Process, pids.values()), 0.0)
    for row in range(1, ROWS + 1):
        time.sleep(max(0, start + row * stretch - time.monotonic()))
        steps = Run(run).attempts()[-1].lead.last_step() or 0
        stored = sum(path.stat().st_size for path in run.rglob("*.segment"))
        cells = [f"{row * stretch:.0f} s", f"{steps:,}", f"{stored / 2**20:,.0f} MB"]
        cells.append(f"{steps * len(METRICS) * 8 / 2**20:,.0f} MB")
        for process, before in spent.items():
            spent[process] = sum(process.cpu_times()[:2])
            share = (spent[process] - before) / stretch
            cells.append(f"{process.memory_info().rss / 2**20:,.0f} MB, {share:.0%}")
        print(f"| {' | '.join(cells)} |", flush=True)


def soak(folder: Path, seconds: float, rate: float) -> bool:
    """Print each process's memory over time, and say whether there were errors."""
    run, log, findings, errors = folder / "runs/run", folder / "log", folder / "findings", []
    start = multiprocessing.get_context("spawn").Process
    writer, reader = start(target=write, args=(run, seconds, rate)), start(target=read, args=[run])
    writer.start()
    while writer.is_alive() and not any(run.rglob("*.segment")):
        time.sleep(0.1)
    reader.start()
    watch = [COMMANDS / "torchrl-obs", "watch", run, "--state", folder / "watch.json"]
    with (
        log.open("a") as stderr,
        findings.open("w") as stdout,
        subprocess.Popen(watch, stdout=stdout, stderr=stderr) as watcher,
        dashboard(run.parent, stderr) as server,
    ):
        ended = threading.Event()
        client = threading.Thread(target=browse, args=(server, ended, errors), daemon=True)
        client.start()
        pids = {"Writer": writer.pid, "`Run`": reader.pid, "`watch`": watcher.pid}
        print_growth(run, seconds, pids | {"Dashboard": server.process.pid})
        ended.set()
        for job in (client, writer, reader):
            job.join()
    errors += [f"{job.name} crashed." for job in (writer, reader) if job.exitcode]
    if "kl_blowup" not in findings.read_text():
        errors.append("watch missed that the run's KL blows up.")
    lines = log.read_text().splitlines()
    errors += [line for line in lines if not line.startswith(("Serving", "Watching"))]
    print(f"\nErrors: {len(errors)}", *errors, sep="\n")
    return bool(errors)
