"""Run the GRPO recipe, and print the share of its time that logging and recording took.

Run it alone on the machine: ``python benchmarks/overhead.py [RECIPE OPTIONS]``.
"""

import functools
import runpy
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from torchrl_obs import PostTrainingLogger, TrackedReplayBuffer

RECIPE = Path(__file__).parents[1] / "sota-implementations/grpo/grpo.py"
DEFAULTS = ["model.name=HuggingFaceTB/SmolLM2-135M-Instruct", "train.rounds=4"]

seconds: Counter[str] = Counter()
running = threading.local()


def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if getattr(running, "name", None):  # Inside a call that is timed already.
            return function(*args, **kwargs)
        running.name, start = name, time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            running.name = None
            seconds[name] += time.perf_counter() - start

    return call


class TimedPhase:
    def __init__(self, phase: Any) -> None:
        self._phase = phase

    def __enter__(self) -> None:
        timed("phase", self._phase.__enter__)()

    def __exit__(self, *exception: Any) -> Any:
        return timed("phase", self._phase.__exit__)(*exception)


def background_seconds() -> float:
    """The CPU time of Python's other threads, which include the recording's and TensorBoard's."""
    others = {t.native_id for t in threading.enumerate() if t is not threading.main_thread()}
    return sum(t.user_time + t.system_time for t in psutil.Process().threads() if t.id in others)


def instrument() -> dict[str, float]:
    """Time every call that the loop makes. The result gets the loop's ``total`` when it ends."""
    logger, loop = PostTrainingLogger, {}
    for name in [name for name in dir(logger) if name.startswith("log_")] + ["flush"]:
        setattr(logger, name, timed(name, getattr(logger, name)))
    TrackedReplayBuffer._read_slots = timed("tracked writes", TrackedReplayBuffer._read_slots)
    phase, leave = logger.phase, logger.__exit__
    logger.phase = lambda *args, **kwargs: TimedPhase(phase(*args, **kwargs))

    def start(self: Any) -> Any:
        loop.update(start=time.perf_counter(), background=background_seconds())
        return self

    def stop(self: Any, *exception: Any) -> None:
        seconds["background threads"] = background_seconds() - loop["background"]
        timed("close", leave)(self, *exception)
        loop["total"] = time.perf_counter() - loop["start"]

    logger.__enter__, logger.__exit__ = start, stop
    return loop


def main() -> None:
    loop = instrument()
    with tempfile.TemporaryDirectory() as folder:
        sys.argv = [str(RECIPE), f"run_dir={folder}/run", *(sys.argv[1:] or DEFAULTS)]
        runpy.run_path(str(RECIPE), run_name="__main__")
    print(f"\n| Of {loop['total']:.1f} s in the loop | Time | Share |\n|---|--:|--:|")
    for name, spent in [*seconds.most_common(), ("All logging", seconds.total())]:
        print(f"| {name} | {1e3 * spent:.1f} ms | {spent / loop['total']:.3%} |")


if __name__ == "__main__":
    main()
