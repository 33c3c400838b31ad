"""Time every command that reads a run, and every call of ``Run``, at three sizes.

Run it alone on the machine: ``python benchmarks/scale.py [--scale 0.1] [--only doctor]``.
It needs about 1 GB in the temporary folder, and 9 GB of memory for ``Run.samples()``.

The whole run has a million steps of 40 metrics, ten million rollouts, and 64 ranks with 12.8
million spans. Beside it are a tenth of it, and 1,000 steps of one rank. Each cell is a new process.

``--soak MINUTES`` instead follows a fast writer with a reader, a watcher and the dashboard.
"""

import argparse
import html
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from doctor import Cost
from recording import COMMANDS, in_new_process, table

SMALL, WHOLE, RANKS = 1000, 1_000_000, 64
READING_COMMANDS = [
    "--help",
    "ls {runs}",
    "cleanup {runs} --older-than-days 0 --dry-run",
    "show {run}",
    "show {run} --step {step}",
    "samples {run}",
    "samples {run} --around {step}",
    "samples {run} --grep abc",
    "doctor {run}",
    "watch {run} --once --state {out}/watch.json",
    "diff {run} {other}",
    "export {run} {out}/metrics.parquet",
    "export {run} {out}/phases.parquet --table phases",
    "report {run} --output {out}/report.html",
]
CALLS = [
    "status, run.error, run.config, run.attempts()",
    "metric_names()",
    "metrics()",
    "metrics(['loss'])",
    "metrics(steps={step})",
    "signals()",
    "signal_sources()",
    "samples()",
    "samples(['reward_total'])",
    "samples(steps={step})",
    "events()",
    "phases()",
    "phases(steps={step})",
    "parts('samples')",
]
CHARTS_ON_SCREEN = 6


class Size(NamedTuple):
    steps: int
    folder: Path

    def fill(self, template: str, **more: object) -> str:
        runs, step = self.folder / "runs", self.steps // 320 * 160  # It has rollouts and phases.
        return template.format(
            runs=runs, run=runs / "run", other=self.folder / "other", step=step, **more
        )


def write(size: Size) -> None:
    from large_run import write_pair  # A process starts with its parent's peak memory.

    ranks = 1 if size.steps == SMALL else RANKS
    write_pair(Path(size.fill("{run}")), Path(size.fill("{other}")), size.steps, ranks)


def cost_of(command: list[str | Path]) -> Cost:
    """Exit status 1 is a critical finding, but also that of a crash."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1), (command, errors)
    assert b"Traceback" not in errors, (command, errors)
    seconds = time.perf_counter() - start
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def command_cost(template: str, size: Size) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        words = [size.fill(word, out=out) for word in template.split()]
        return cost_of([COMMANDS / "torchrl-obs", *words])


def call_cost(call: str, size: Size) -> Cost:
    program = f"import sys, torchrl_obs; run = torchrl_obs.Run(sys.argv[1]); run.{size.fill(call)}"
    return cost_of([sys.executable, "-c", program, size.fill("{run}")])


class Dashboard(NamedTuple):
    address: str
    token: str
    process: psutil.Process

    def get(self, page: str) -> str:
        headers = {"Authorization": f"Bearer {self.token}"}
        with urllib.request.urlopen(
            urllib.request.Request(self.address + page, None, headers)
        ) as r:
            return r.read().decode()

    def overview(self, query: str) -> None:
        """What a browser asks for to draw the first screen."""
        charts = re.findall(r'data-query="([^"]*)"', self.get(f"run?{query}"))[:CHARTS_ON_SCREEN]
        self.get("&".join([f"figures?{query}", *map(html.unescape, charts)]))

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


@contextmanager
def dashboard(runs: str | Path, stderr: object = subprocess.DEVNULL) -> Iterator[Dashboard]:
    command = [COMMANDS / "torchrl-obs", "dashboard", runs, "--host=127.0.0.1", "--port=0"]
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | dict.fromkeys(["XDG_STATE_HOME", "XDG_CONFIG_HOME"], home)
        pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
        with subprocess.Popen(command, env=env, **pipes) as process:
            try:
                found = (re.search(r"(http://\S+/)\?token=(\S+)", line) for line in process.stdout)
                yield Dashboard(*next(filter(None, found)).groups(), psutil.Process(process.pid))
            finally:
                process.terminate()


def dashboard_costs(size: Size) -> dict[str, Cost]:
    """One after the other in one server. Its CPU time includes the doctor's in the background."""
    costs = {}
    with dashboard(size.fill("{runs}")) as server:
        actions = {
            "First overview": lambda: server.overview("run=run"),
            "A zoom": lambda: server.overview(size.fill("run=run&steps=1~{step}")),
            "A page of rollouts": lambda: server.get("rollouts?run=run&sort=reward"),
            "The next": lambda: server.get("rollouts?run=run&sort=reward&page=2"),
        }
        for name, action in actions.items():
            start, cpu = time.perf_counter(), server.cpu_seconds()
            action()
            seconds, before = time.perf_counter() - start, -1.0
            while (now := server.cpu_seconds()) - before > 0.02:
                before = now
                time.sleep(0.5)
            costs[name] = Cost(seconds, now - cpu, server.peak_megabytes())
    return costs


def print_row(name: str, costs: list[Cost]) -> None:
    tenth, whole = costs[-2:]
    time_growth = whole.cpu_seconds / max(tenth.cpu_seconds, 0.01)
    growth = f"{time_growth:.1f}x, {whole.megabytes / tenth.megabytes:.1f}x"
    print(f"| {name} | {' | '.join(map(str, costs))} | {growth} |", flush=True)


def compare(sizes: list[Size], only: str) -> None:
    table("Job", *(f"{size.steps:,} steps" for size in sizes), "Growth of CPU, memory")
    for template in filter(re.compile(only).search, READING_COMMANDS):
        name = re.sub(r" \{(runs?|other)\}|\{out\}/", "", template).replace("{step}", "N")
        print_row(f"`{name}`", [command_cost(template, size) for size in sizes])
    for call in CALLS:
        if re.search(only, name := f"`run.{call.format(step='N')}`"):
            print_row(name, [call_cost(call, size) for size in sizes])
    if re.search(only, "dashboard"):
        by_size = [dashboard_costs(size) for size in sizes]
        for name in by_size[0]:
            print_row(f"`dashboard`: {name}", [costs[name] for costs in by_size])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the whole run")
    parser.add_argument("--only", default="", metavar="REGEX", help="the jobs to time")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="the runs here, for next time")
    parser.add_argument("--soak", type=float, metavar="MINUTES")
    parser.add_argument("--rate", type=float, default=1000, help="the soak's steps a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.soak:
            from scale_soak import soak

            sys.exit(soak(Path(name), options.soak * 60, options.rate))
        whole, folder = round(WHOLE * options.scale), options.keep or Path(name)
        sizes = [Size(steps, folder / str(steps)) for steps in (SMALL, whole // 10, whole)]
        for size in sizes:
            if not size.folder.exists():
                in_new_process(write, size)
        compare(sizes, options.only)


if __name__ == "__main__":
    main()
