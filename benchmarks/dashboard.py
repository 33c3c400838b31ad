"""Time the dashboard beside TensorBoard in Chromium, and ``report`` beside rlprobe's.

Run it alone on the machine: ``python benchmarks/dashboard.py [--only pages|list|report]``.
It needs the ``benchmark`` extra, Chromium, and about 2 GB in the temporary folder.
"""

import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from doctor import make_runs, measure
from playwright.sync_api import Browser, Page, sync_playwright
from recording import COMMANDS, in_new_process, table

sys.path.append(str(Path(__file__).parents[1] / "test"))
from browsing import launch

STEPS, ROLLOUTS_A_STEP, LISTED_RUNS, REPEATS = 100_000, 10, 1000, 5
SIGNALS = ["reward_mean", "reward_std", "entropy", "kl_mean", "grad_norm", "loss", "clip_fraction"]
SIGNALS += ["completion_len_mean", "zero_variance_group_frac", "truncation_rate"]
# In one group, which TensorBoard opens unasked.
NAMES = [f"train/{name}" for name in [*SIGNALS, *(f"metric_{n}" for n in range(30))]]
SCREEN = {"width": 1440, "height": 1000}

# The page's clock at the frame after `selector` has matches on screen, none of them `waiting`.
DRAWN = """async ([selector, waiting]) => {
  const frame = () => new Promise(requestAnimationFrame);
  const isOnScreen = (box) => box.top < innerHeight && box.bottom > 0;
  for (;; await frame()) {
    const all = [...document.querySelectorAll(selector)];
    const shown = all.filter((chart) => isOnScreen(chart.getBoundingClientRect()));
    if (shown.length && !shown.some((chart) => chart.matches(waiting))) {
      await frame();
      return [performance.now() / 1000, shown.length];
    }
  }
}"""
OURS = ["[data-figure]", ":not([data-drawn])"]
TENSORBOARD = ["card-view", ":not(:has(line-chart)), :has(mat-spinner)"]


def write_run(folder: Path, steps: int, rollouts: int) -> None:
    from torchrl_obs import Recorder

    generator = random.Random(0)
    words = [f"{generator.getrandbits(20):x}" for _ in range(5000)]
    corpus = " ".join(generator.choices(words, k=1_000_000))
    with Recorder(folder, total_steps=steps, max_texts_per_step=None) as recorder:
        for step in range(1, steps + 1):
            level = 0.2 + 0.5 * step / steps
            recorder.log_step(step, **{name: generator.gauss(level, 0.02) for name in NAMES})
            samples = [
                {
                    "prompt_text": f"Question {generator.randrange(50_000)}",
                    "completion_text": corpus[(start := generator.randrange(10**6)) : start + 300],
                    "reward_total": generator.gauss(level, 0.2),
                    "advantage": generator.gauss(),
                    "group_id": index // 5,
                    "completion_len": generator.randrange(40, 80),
                }
                for index in range(rollouts)
            ]
            recorder.log_samples(step, samples)


@contextmanager
def server(command: list[str | Path], home: Path) -> Iterator[tuple[str, psutil.Process]]:
    """The first address that it prints. Its settings go to ``home``, not to the user's."""
    private = {name: str(home) for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")}
    command = [*command, "--host", "127.0.0.1", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | private, **pipes) as process:
        try:
            addresses = (re.search(r"http://127\.0\.0\.1:\d+/\S*", line) for line in process.stdout)
            yield next(filter(None, addresses))[0], psutil.Process(process.pid)
        finally:
            process.terminate()


def address_of(start: str, page: str) -> str:
    root, _, token = start.partition("?")
    return f"{root}{page}{'&' if '?' in page else '?'}{token}"


def fetch_seconds(start: str, page: str) -> float:
    root, _, token = start.partition("?token=")
    request = urllib.request.Request(root + page, headers={"Authorization": f"Bearer {token}"})
    before = time.perf_counter()
    with urllib.request.urlopen(request) as answer:
        answer.read()
    return time.perf_counter() - before


def draw_seconds(browser: Browser, address: str, charts: list[str]) -> tuple[float, int]:
    """From the navigation to the first screen's last chart, with nothing in the browser's cache."""
    with browser.new_context(viewport=SCREEN) as context:
        page = context.new_page()
        page.goto(address, wait_until="commit")
        return page.evaluate(DRAWN, charts)


def key_seconds(page: Page, key: str, done: list[str]) -> float:
    """From a key's press to the frame that shows the outcome."""
    page.wait_for_timeout(300)
    press = """(key) => document.activeElement.dispatchEvent(
        new KeyboardEvent("keydown", {key, bubbles: true, cancelable: true}))"""
    script = f"""async ([key, done]) => {{
        const start = performance.now() / 1000;
        ({press})(key);
        return (await ({DRAWN})(done))[0] - start;
    }}"""
    return page.evaluate(script, [key, done])


def wait_until_idle(process: psutil.Process) -> None:
    """TensorBoard reads its logs in a child process, and our doctor works in a thread."""

    def spent() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(True)])

    before = -1.0
    while (now := spent()) - before > 0.02:
        before = now
        time.sleep(0.5)


def megabytes(process: psutil.Process) -> float:
    return sum(each.memory_info().rss for each in [process, *process.children(True)]) / 2**20


def median_of(action: Callable[[int], float]) -> float:
    return statistics.median(map(action, range(REPEATS)))


def pages(folder: Path, steps: int) -> None:
    run, events = folder / "runs/big", folder / "events"
    export = [COMMANDS / "torchrl-obs", "export", run, events, "--format", "tensorboard"]
    subprocess.run(export, check=True, capture_output=True)
    with sync_playwright() as playwright:
        browser = launch(playwright)
        with server([COMMANDS / "tensorboard", "--logdir", events], folder) as (start, process):
            wait_until_idle(process)
            draws = [draw_seconds(browser, start, TENSORBOARD) for _ in range(REPEATS)]
            (peer, count), peer_memory = statistics.median_low(draws), megabytes(process)
        table("Action", "Time", "TensorBoard's run page, divided by that")
        print(f"| TensorBoard's run page, {count} charts on screen | {peer * 1e3:,.0f} ms | |")

        def row(action: str, seconds: float) -> None:
            print(f"| {action} | {seconds * 1e3:,.0f} ms | {peer / seconds:.1f}x |", flush=True)

        command = [COMMANDS / "torchrl-obs", "dashboard", run.parent]
        with server(command, folder) as (start, process):
            overview = address_of(start, "run?run=big")
            wait_until_idle(process)
            first, _ = draw_seconds(browser, overview, OURS)
            row("Run page, before the server has read the run", first)
            wait_until_idle(process)
            draws = [draw_seconds(browser, overview, OURS) for _ in range(REPEATS)]
            seconds, count = statistics.median_low(draws)
            row(f"Run page, {count} charts on screen", seconds)
            charts = "&chart=".join(["", "signal:reward_mean", "signal:kl", "distribution:reward"])
            zoom = f"figures?run=big{charts}&steps=%d~{steps // 2}"
            row("Zoom, the server's answer", median_of(lambda n: fetch_seconds(start, zoom % n)))
            page = browser.new_page(viewport=SCREEN)
            page.goto(overview)
            page.evaluate(DRAWN, OURS)
            page.locator(".overlay").first.focus()
            row("Zoom, drawn", median_of(lambda _: key_seconds(page, "+", OURS)))
            by_reward = "rollouts?run=big&sort=reward"
            paged = median_of(lambda n: fetch_seconds(start, f"{by_reward}&page={n + 1}"))
            row("A page of rollouts by reward, the server's answer", paged)
            page.goto(address_of(start, by_reward))
            turned = ["body", "[aria-busy]"]
            row("Their next page, drawn", median_of(lambda _: key_seconds(page, "]", turned)))
            step = f"step?run=big&step={steps // 3}"
            fetch_seconds(start, step)
            row("A step, the server's answer", median_of(lambda _: fetch_seconds(start, step)))
            search = "rollouts?run=big&q=abc%d"
            row("A search of all text", median_of(lambda n: fetch_seconds(start, search % n)))
            print(f"\nMemory: {megabytes(process):,.0f} MB. TensorBoard: {peer_memory:,.0f} MB.")


def listing(folder: Path, steps: int) -> None:
    table(f"List of {LISTED_RUNS:,} runs", "First answer", "Later answers")
    for length in (10, steps):
        original, runs = folder / f"listed-{length}", folder / f"list-{length}"
        in_new_process(write_run, original, length, 0)
        for number in range(LISTED_RUNS):
            shutil.copytree(original, runs / f"run-{number}", copy_function=os.link)
        with server([COMMANDS / "torchrl-obs", "dashboard", runs], folder) as (start, _):
            first = fetch_seconds(start, "")
            later = median_of(lambda _, start=start: time.sleep(1) or fetch_seconds(start, ""))
        print(f"| {length:,} steps each | {first * 1e3:,.0f} ms | {later * 1e3:,.0f} ms |")


def report(folder: Path, steps: int) -> None:
    def write(program: str, option: str, run: Path) -> tuple[object, str]:
        output = folder / f"{program}.html"
        cost = measure([COMMANDS / program, "report", run, option, output], "html", 3)
        return cost, f"{cost}, file {output.stat().st_size / 1e6:.1f} MB"

    table("`report`", "Ours", "rlprobe", "Time ratio", "Memory ratio")
    for length in (500, steps):
        (own, ours), (other, theirs) = (
            write(program, option, make_runs(program, folder, length)[1])
            for program, option in (("torchrl-obs", "-o"), ("rlprobe", "--out"))
        )
        ratios = f"{other.seconds / own.seconds:.1f}x | {other.megabytes / own.megabytes:.1f}x"
        print(f"| `synth`, {length:,} steps | {ours} | {theirs} | {ratios} |", flush=True)
    print(f"| The run above | {write('torchrl-obs', '-o', folder / 'runs/big')[1]} | | | |")


def main() -> None:
    parts = {"pages": pages, "list": listing, "report": report}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--scale", type=float, default=1.0, help="of the large runs")
    options = parser.parse_args()
    steps = round(STEPS * options.scale)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.only != "list":
            in_new_process(write_run, folder / "runs/big", steps, ROLLOUTS_A_STEP)
        for part in [options.only] if options.only else parts:
            parts[part](folder, steps)


if __name__ == "__main__":
    main()
