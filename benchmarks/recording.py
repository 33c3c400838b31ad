"""Time the recording and its commands beside rlprobe, Trackio and offline W&B.

Run it alone on the machine: ``python benchmarks/recording.py [--only writing|show|samples|ls]``.
It needs the ``benchmark`` extra, and about 5 GB in the temporary folder.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

NAMES = [f"metric_{index}" for index in range(40)]
WRITERS = ("torchrl_obs", "rlprobe", "Trackio", "W&B, offline")
TIMED_STEPS, REPEATS = 50_000, 3
COMMANDS = Path(sys.executable).parent


def open_writer(
    name: str, folder: Path, steps: int
) -> tuple[Callable[..., Any], Callable[[], Any]]:
    """A function that logs ``(step, metrics)``, and one that closes."""
    if name == "torchrl_obs":
        from torchrl_obs import Recorder

        ours = Recorder(folder)
        return lambda step, metrics: ours.log_step(step, **metrics), ours.close
    if name == "rlprobe":
        import rlprobe.recorder

        # With its default queue it would drop most of a burst, and do less work.
        probe = rlprobe.recorder.Recorder(folder, queue_size=steps + 10)
        return lambda step, metrics: probe.log_step(step, **metrics), probe.close
    if name == "Trackio":
        os.environ["TRACKIO_DIR"] = str(folder)
        import trackio

        tracked = trackio.init("benchmark", auto_log_gpu=False, auto_log_cpu=False)
        return lambda step, metrics: tracked.log(metrics, step=step), tracked.finish
    import wandb

    run = wandb.init(dir=folder, mode="offline")
    return lambda step, metrics: run.log(metrics, step=step), run.finish


def cpu_seconds() -> float:
    """Of all threads, and of helper processes such as W&B's."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def write_steps(name: str, folder: Path, steps: int) -> tuple[float, float]:
    """Microseconds of CPU for each step through ``close()``, and the median time in the call."""
    sys.stdout = sys.stderr
    generator = random.Random(0)
    rows = [{name: generator.gauss() for name in NAMES} for _ in range(steps)]
    log, close = open_writer(name, folder, steps)
    in_call, start = [], cpu_seconds()
    for step, metrics in enumerate(rows):
        before = time.perf_counter()
        log(step, metrics)
        in_call.append(time.perf_counter() - before)
    close()
    return 1e6 * (cpu_seconds() - start) / steps, 1e6 * statistics.median(in_call)


def write_rollouts(folder: Path, count: int) -> None:
    from torchrl_obs import Recorder

    generator = random.Random(0)
    words = [f"{generator.getrandbits(20):x}" for _ in range(5000)]
    corpus = " ".join(generator.choices(words, k=1_000_000))
    with Recorder(folder, max_texts_per_step=None) as recorder:
        for step in range(count // 500):
            starts = [generator.randrange(len(corpus) - 600) for _ in range(500)]
            samples = [
                {
                    "prompt_text": f"Question {step}.{index // 10}",
                    "completion_text": corpus[start : start + 600],
                    "reward_total": step / 1000 + generator.random(),
                    "advantage": generator.gauss(),
                    "group_id": index // 10,
                    "completion_len": 100,
                }
                for index, start in enumerate(starts)
            ]
            recorder.log_samples(step, samples)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_command(program: str, *arguments: object) -> tuple[float, float]:
    """The median seconds of the whole process, and its peak memory in MB."""
    seconds, peak = [], 0
    for _ in range(REPEATS):
        start = time.perf_counter()
        command = [COMMANDS / program, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        assert status == 0, command
        seconds.append(time.perf_counter() - start)
        peak = max(peak, usage.ru_maxrss)
    return statistics.median(seconds), peak / 1024


def table(*headings: str) -> None:
    print("\n| " + " | ".join(headings) + " |\n|---|" + "--:|" * (len(headings) - 1))


def writing(folder: Path) -> None:
    results = {}
    for name in WRITERS:
        runs = [
            in_new_process(write_steps, name, Path(tempfile.mkdtemp(dir=folder)), TIMED_STEPS)
            for _ in range(REPEATS)
        ]
        results[name] = [statistics.median(side) for side in zip(*runs, strict=True)]
    table("A step of 40 scalars", "All CPU", "Ratio to ours", "In the call", "Ratio to ours")
    our_cpu, our_call = results["torchrl_obs"]
    for name, (cpu, call) in results.items():
        print(f"| {name} | {cpu:.1f} µs | {cpu / our_cpu:.1f}x ", end="")
        print(f"| {call:.1f} µs | {call / our_call:.1f}x |")


def show(folder: Path) -> None:
    for name in WRITERS[:2]:
        in_new_process(write_steps, name, folder / name, 100_000)
    in_new_process(write_steps, WRITERS[0], folder / "long", 1_000_000)
    peer, peer_memory = run_command("rlprobe", "show", folder / "rlprobe", "--step", 50_000)
    table("Command", "Time", "Memory", "rlprobe's time over it")
    print(f"| `rlprobe show --step`, 100,000 steps | {peer:.2f} s | {peer_memory:.0f} MB | |")
    for options in (["--step", 50_000], []):
        command = " ".join(["show", *map(str, options[:1])])
        seconds, memory = run_command("torchrl-obs", "show", folder / WRITERS[0], *options)
        print(f"| `{command}`, 100,000 steps | {seconds:.2f} s | {memory:.0f} MB ", end="")
        print(f"| {peer / seconds:.1f}x |")
        seconds, memory = run_command("torchrl-obs", "show", folder / "long", *options)
        print(f"| `{command}`, 1,000,000 steps | {seconds:.2f} s | {memory:.0f} MB | |")


def samples(folder: Path) -> None:
    sizes = (100_000, 1_000_000, 10_000_000)
    options = (["--sort", "advantage"], ["--sort", "reward"], ["--grep", "question 7.3"])
    cells: list[list[str]] = [[] for _ in options]
    for count in sizes:
        in_new_process(write_rollouts, folder / "rollouts", count)
        for row, option in zip(cells, options, strict=True):
            seconds, memory = run_command("torchrl-obs", "samples", folder / "rollouts", *option)
            row.append(f"{seconds:.2f} s, {memory:.0f} MB")
        shutil.rmtree(folder / "rollouts")
    table("Rollouts, all with text", *(f"{count:,}" for count in sizes))
    for row, option in zip(cells, options, strict=True):
        print(
            f"| `samples {' '.join(option[: 1 + (option[0] == '--sort')])}` | {' | '.join(row)} |"
        )


def ls(folder: Path) -> None:
    table("`ls`, 1,000 runs", "Time", "Memory")
    for steps in (10, 100_000):
        runs = folder / f"runs-of-{steps}"
        in_new_process(write_steps, WRITERS[0], runs / "0", steps)
        for copy in range(1, 1000):
            shutil.copytree(runs / "0", runs / str(copy), copy_function=os.link)
        seconds, memory = run_command("torchrl-obs", "ls", runs)
        print(f"| Of {steps:,} steps each | {seconds:.2f} s | {memory:.0f} MB |")


def main() -> None:
    sections = {section.__name__: section for section in (writing, show, samples, ls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sections)
    only = parser.parse_args().only
    os.environ.update(
        HF_HUB_OFFLINE="1", WANDB_ERROR_REPORTING="false", WANDB_MODE="offline", WANDB_SILENT="true"
    )
    for section in [sections[only]] if only else sections.values():
        with tempfile.TemporaryDirectory() as folder:
            section(Path(folder))


if __name__ == "__main__":
    main()
