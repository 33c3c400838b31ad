"""Keep twenty clients on the dashboard of a growing run, and watch its errors and its memory.

Run it alone on the machine: ``python benchmarks/dashboard_soak.py [--minutes 5]``.
It exits with 1 if a request failed or the server logged anything.

Each client asks what a tab does: a page and its charts, the version every two seconds, both again
when that has changed, and some zooms, before it goes to another page. One more scrapes /metrics.
"""

import argparse
import html
import http.client
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from recording import COMMANDS, table

from torchrl_obs import Recorder

SIGNALS = ["reward_mean", "reward_std", "kl", "entropy", "grad_norm", "response_length"]
METRICS = SIGNALS + [f"metric_{index}" for index in range(40 - len(SIGNALS))]
ROLLOUTS_A_STEP, STEP_S, POLL_S, SCRAPE_S = 16, 0.2, 2.0, 15.0
CHARTS_IN_VIEW, MEMORY_ROWS = 6, 10


class Training:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._random, self.step = recorder, random.Random(0), 0

    def advance(self) -> None:
        step, draw = self.step + 1, self._random.random
        rollouts = [
            {
                "prompt_text": f"What is {step} + {index // 4}?",
                "completion_text": f"Adding them up, one at a time, gives {step + index}.",
                "group_id": index // 4,
                "reward_total": draw(),
                "advantage": draw() - 0.5,
                "completion_len": 12,
            }
            for index in range(ROLLOUTS_A_STEP)
        ]
        with self._recorder.phase("generate", step):
            self._recorder.log_samples(step, rollouts)
        with self._recorder.phase("train", step):
            self._recorder.log_step(step, **{name: draw() for name in METRICS})
        self.step = step


class Client:
    def __init__(self, server: dict[str, Any], training: Training, seed: int) -> None:
        self._connection = http.client.HTTPConnection(server["host"], server["port"], timeout=60)
        self._headers = {"Authorization": f"Bearer {server['token']}", "Accept-Encoding": "zstd"}
        self._training, self._random = training, random.Random(seed)
        self.seconds: defaultdict[str, list[float]] = defaultdict(list)
        self.errors: Counter[str] = Counter()

    def browse(self, ended: threading.Event) -> None:
        ended.wait(self._random.uniform(0, POLL_S))
        while not ended.is_set():
            page, query = self._choose_page()
            version, charts = self._load(page, query)
            for _ in range(self._random.randint(2, 8)):
                if ended.wait(POLL_S):
                    return
                if self._get("Version", f"version?{query}") != version:
                    version, charts = self._load(page, query)
                if self._random.random() < 0.4:
                    low, high = sorted(self._random.sample(range(self._training.step), 2))
                    self._draw("Zoom", f"{query}&steps={low}~{high}", charts)

    def scrape(self, ended: threading.Event) -> None:
        while not ended.wait(SCRAPE_S):
            if 'torchrl_obs_readable{run="live"} 1.0' not in self._get("/metrics", "metrics"):
                self.errors["/metrics lacks the live run"] += 1

    def _choose_page(self) -> tuple[str, str]:
        step = self._random.randint(1, self._training.step)
        return self._random.choice(
            [
                ("", ""),
                *[("run", "run=live")] * 3,
                ("compare", "run=live&run=done"),
                ("timeline", "run=live"),
                ("step", f"run=live&step={step}"),
                ("rollouts", "run=live"),
                ("rollouts", f"run=live&q=gives+{step}"),
            ]
        )

    def _load(self, page: str, query: str) -> tuple[str, list[str]]:
        text = self._get(f"Page: {page or 'runs'}", f"{page}?{query}")
        charts = list(map(html.unescape, re.findall(r'data-query="([^"]*)"', text)))
        top = self._random.randint(0, max(0, len(charts) - CHARTS_IN_VIEW))
        self._draw("Charts", query, in_view := charts[top : top + CHARTS_IN_VIEW])
        return "".join(re.findall(r'<main[^>]* data-version="([^"]*)"', text)), in_view

    def _draw(self, kind: str, query: str, charts: list[str]) -> None:
        if charts:  # A chart that fails is in the server's log.
            self._get(kind, "&".join([f"figures?{query}", *charts]))

    def _get(self, kind: str, address: str) -> str:
        start = time.perf_counter()
        try:
            self._connection.request("GET", f"/{address}", headers=self._headers)
            response = self._connection.getresponse()
            body = pa.py_buffer(response.read())
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            self.errors[f"{kind}: {error!r}"] += 1
            return ""
        self.seconds[kind].append(time.perf_counter() - start)
        if response.status != 200:
            self.errors[f"{kind}: status {response.status}"] += 1
        text: bytes = pa.input_stream(body, response.getheader("content-encoding")).read()
        return text.decode()


def megabytes(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6


def watch(server: psutil.Process, training: Training, seconds: float) -> None:
    """Grow the run, and print the server's highest memory in each stretch of the time."""
    table("Until", "Steps", "Server's memory", "With its helpers", "Server's CPU")
    start, stretch, cpu = time.monotonic(), seconds / MEMORY_ROWS, sum(server.cpu_times()[:2])
    for row in range(1, MEMORY_ROWS + 1):
        own = total = 0.0
        while time.monotonic() < start + row * stretch:
            training.advance()
            own = max(own, megabytes([server]))
            total = max(total, megabytes([server, *server.children(recursive=True)]))
            time.sleep(STEP_S)
        before, cpu = cpu, sum(server.cpu_times()[:2])
        print(f"| {row * stretch:.0f} s | {training.step:,} | {own:.0f} MB ", end="")
        print(f"| {total:.0f} MB | {(cpu - before) / stretch:.0%} |", flush=True)


def soak(server: dict[str, Any], training: Training, count: int, seconds: float) -> Counter[str]:
    scraper, *tabs = clients = [Client(server, training, seed) for seed in range(count + 1)]
    ended = threading.Event()
    jobs: list[Callable[[threading.Event], None]] = [scraper.scrape, *(t.browse for t in tabs)]
    threads = [threading.Thread(target=job, args=[ended], daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    watch(psutil.Process(server["pid"]), training, seconds)
    errors = Counter("A client crashed" for thread in threads if not thread.is_alive())
    ended.set()
    for thread in threads:
        thread.join()
    table("Request", "Count", "Median", "95%", "Slowest")
    for kind in sorted({kind for client in clients for kind in client.seconds}):
        times = np.concatenate([client.seconds[kind] for client in clients]) * 1000
        cells = " | ".join(f"{ms:,.0f} ms" for ms in np.percentile(times, [50, 95, 100]))
        print(f"| {kind} | {len(times):,} | {cells} |")
    return sum((client.errors for client in clients), errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--steps", type=int, default=10_000, help="The run's length at the start.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Recorder(Path(folder, "runs/live")) as live:
        training, log = Training(live), Path(folder, "log")
        with Recorder(Path(folder, "runs/done")) as done:
            finished = Training(done)
            for each in [training] * options.steps + [finished] * 500:
                each.advance()
        command = [COMMANDS / "torchrl-obs", "dashboard", "runs", "--port=0", "--json"]
        homes = dict.fromkeys(["XDG_STATE_HOME", "XDG_CONFIG_HOME"], folder)
        with log.open("wb") as stderr:
            process = subprocess.Popen(
                command, cwd=folder, env=os.environ | homes, stdout=subprocess.PIPE, stderr=stderr
            )
        try:
            assert process.stdout
            described = b""
            while line := process.stdout.readline().removeprefix(b"}\n"):
                described += line
            server = json.loads(described + b"}")
            errors = soak(server, training, options.clients, options.minutes * 60)
        finally:
            process.terminate()
            process.wait()
        errors.update(f"Logged: {line}" for line in log.read_text().splitlines()[1:])
    print(f"\nErrors: {errors.total()}")
    for error, count in errors.items():
        print(f"{count} x {error}")
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
