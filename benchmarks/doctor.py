"""Time ``doctor`` and ``diff`` beside rlprobe's, and the checks of a live run.

Run it alone on the machine: ``python benchmarks/doctor.py [--scale 0.1]``.
It needs the ``benchmark`` extra, and about 1 GB in the temporary folder.

Each tool reads the runs that its own ``synth`` made: a healthy one, and one whose KL blows up.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from recording import COMMANDS, in_new_process, table

SMALL, LARGE, HUGE = 500, 100_000, 1_000_000
LIVE_STEPS, TIMED_STEPS, POLLS = 1000, 500, 200


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s CPU), {self.megabytes:,.0f} MB"


def make_runs(program: str, folder: Path, steps: int) -> tuple[Path, Path]:
    healthy, sick = (folder / f"{program}-{steps}-{name}" for name in ("healthy", "sick"))
    commands = (
        [COMMANDS / program, "synth", run, "--n-steps", str(steps), *options]
        for run, options in [(healthy, []), (sick, ["--pathology", "kl_blowup", "--seed", "1"])]
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for process in [subprocess.Popen(command, **quiet) for command in commands]:
        assert process.wait() == 0, process.args
    return healthy, sick


def measure(command: list[str | Path], expected: str, repeats: int) -> Cost:
    """The medians for the whole process. A crash has the status of a finding, but not its text."""
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            output = process.stdout.read()
            _, process.returncode, usage = os.wait4(process.pid, 0)
        assert expected in output.lower(), command
        seconds = time.perf_counter() - start
        costs.append((seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def costs_of(program: str, runs: tuple[Path, Path], repeats: int) -> dict[str, Cost]:
    return {
        "doctor": measure([COMMANDS / program, "doctor", runs[1]], "kl_blowup", repeats),
        "diff": measure([COMMANDS / program, "diff", *runs], "kl", repeats),
    }


def commands(folder: Path, scale: float) -> None:
    table("Command", "Ours", "rlprobe", "Time ratio", "CPU ratio", "Memory ratio")
    for steps, repeats in [(SMALL, 5), (round(LARGE * scale), 3)]:
        ours, peer = (
            costs_of(program, make_runs(program, folder, steps), repeats)
            for program in ("torchrl-obs", "rlprobe")
        )
        for name, cost in ours.items():
            ratios = (f"{theirs / own:.1f}x" for own, theirs in zip(cost, peer[name], strict=True))
            print(f"| `{name}`, {steps:,} steps | {cost} | {peer[name]} | {' | '.join(ratios)} |")
    steps = round(HUGE * scale)
    for name, cost in costs_of("torchrl-obs", make_runs("torchrl-obs", folder, steps), 1).items():
        print(f"| `{name}`, {steps:,} steps | {cost} | | | | |")


def live_costs(run_dir: Path) -> tuple[float, float]:
    """Microseconds of CPU for each of a run's last steps, and for a look at it when it is still."""
    from torchrl_obs import Recorder, Run
    from torchrl_obs.doctor.config import Config
    from torchrl_obs.doctor.halt import HaltPolicy
    from torchrl_obs.doctor.live import LiveChecker
    from torchrl_obs.doctor.watch.follower import Follower

    metrics, checker, spent = Run(run_dir).metrics(), LiveChecker(HaltPolicy()), 0.0
    for start in range(0, len(metrics), TIMED_STEPS):
        rows = metrics.slice(start, TIMED_STEPS).to_pylist()
        rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
        before = time.process_time()
        for row in rows:
            checker.observe(row.pop("step"), row)
        spent = (time.process_time() - before) / len(rows)
    assert not checker.should_halt

    follower = Follower(str(run_dir), Config(), {}, print)
    looks = []
    with Recorder(run_dir, start_step=len(metrics)) as resumed:
        for step, row in enumerate(rows, len(metrics) + 1):
            resumed.log_step(step, **row)
        for _ in range(POLLS):
            before = time.process_time()
            follower.look()
            looks.append(time.process_time() - before)
    return 1e6 * spent, 1e6 * statistics.median(looks)


def live(folder: Path, scale: float) -> None:
    table("At step", "Live checks, CPU a step", "`watch`, CPU a look with no news")
    short, _ = make_runs("torchrl-obs", folder / "live", LIVE_STEPS)
    steps = round(LARGE * scale)
    for at, run_dir in [(LIVE_STEPS, short), (steps, folder / f"torchrl-obs-{steps}-healthy")]:
        step, look = in_new_process(live_costs, run_dir)
        print(f"| {at:,} | {step:.0f} µs | {look:.0f} µs |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the large runs")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as folder:
        commands(Path(folder), scale)
        live(Path(folder), scale)


if __name__ == "__main__":
    main()
