"""Run the Torch Profiler during chosen steps, and keep its traces in the run."""

import gzip
import io
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchrl_obs.arguments import whole_number
from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.remote.ranks import own_rank
from torchrl_obs.recording import profiles
from torchrl_obs.recording.layout import replace_file
from torchrl_obs.recording.recorder import launcher_rank
from torchrl_obs.recording.spans import profiler_is_running

_CURE = "Check profile_options, and the space in run_dir and in the temporary folder."


class Capture(NamedTuple):
    step: int
    path: Path
    profiler: torch.profiler.profile
    thread: tuple[int, int]


class Hooks(NamedTuple):
    """What the logger does about a capture, so that its cost is told apart from the training's."""

    timed: Callable[[int], AbstractContextManager[None]]
    began: Callable[[], None]
    ended: Callable[[], None]
    tell: Callable[[str, int, str], None]


class StepProfiler:
    """Follows the run's step forwards. The profiler sees only the thread that starts it."""

    def __init__(
        self,
        run_dir: str | os.PathLike[str] | None,
        role: str,
        steps: Iterable[int],
        options: Mapping[str, Any],
        guard: Guard,
        hooks: Hooks,
    ) -> None:
        if isinstance(steps, str) or not isinstance(steps, Iterable):
            raise TypeError(f"profile_steps must be a list of steps, got {steps!r}.")
        self._wanted = {whole_number("each of profile_steps", step, minimum=0) for step in steps}
        self.has_steps = bool(self._wanted)
        if self._wanted and run_dir is None:
            raise ValueError("profile_steps needs a run_dir, to keep the traces in.")
        self._run_dir = Path(os.path.expanduser(run_dir or "")).absolute()
        self._role, self._options, self._guard, self._hooks = role, dict(options), guard, hooks
        self._step, self._thread = -1, _this_thread()
        self._capture: Capture | None = None
        self._older: dict[int, list[Path]] = {}

    def open(self, step: int) -> None:
        """Begin at the step that the run starts from."""
        self._wanted = {wanted for wanted in self._wanted if wanted >= step}
        with self._guard("a profile", _CURE):
            # Listed before this attempt saves any. Rank 0 also answers for ranks that are gone.
            own = f"{self._role}/prof_rank-{_rank() or '*'}_*"
            for captured in self._wanted.intersection(profiles.captured_steps(self._run_dir)):
                found = profiles.traces(self._run_dir, captured)
                self._older[captured] = [path for path in found if path.match(own)]
        self.move_to(step)

    def move_to(self, step: int, *, is_training: bool = False) -> None:
        """Only the thread that trains moves it, since another may work ahead."""
        if is_training and self._thread[0] == os.getpid():
            self._thread = _this_thread()
        if step <= self._step or self._thread != _this_thread():
            return
        self._step = step
        self._stop()
        if step in self._wanted:
            self._wanted.remove(step)
            with self._guard(f"the profile of step {step}", _CURE):
                self._start(step)

    def close(self, *, is_finished: bool) -> None:
        if self._thread[0] != os.getpid():
            return
        missed, self._wanted = sorted(self._wanted), set()
        self._stop()
        if missed and is_finished:
            listed = ", ".join(map(str, missed[:10])) + (" and more" if missed[10:] else "")
            self._guard.tell(f"No profile was taken at {listed}: the run had no such step.")

    def _start(self, step: int) -> None:
        if profiler_is_running():  # Starting a second one would silently empty the first.
            raise MetricError("Another profiler is running. Leave out one of the two.")
        path = profiles.trace_path(self._run_dir, step, self._role, _rank(), time.time_ns())
        with self._hooks.timed(step):
            profiler = torch.profiler.profile(**self._options)
            profiler.start()
            self._capture = Capture(step, path, profiler, _this_thread())
        self._hooks.began()

    def _stop(self) -> None:
        if (capture := self._capture) is None:
            return
        with self._guard(f"the profile of step {capture.step}", _CURE):
            if capture.thread != _this_thread():
                raise MetricError(
                    "It began in another thread, and runs until that one closes the logger. Make "
                    "the logger in the thread that trains."
                )
            self._capture = None
            self._hooks.ended()
            self._finish(capture)
            if _rank() == 0:
                folder = capture.path.parents[1].relative_to(self._run_dir)
                message = f"The profiler slowed this step. Its traces are in {folder}."
                self._hooks.tell(profiles.PROFILE_EVENT, capture.step, message)

    def _finish(self, capture: Capture) -> None:
        if not profiler_is_running():
            raise MetricError("Another profiler ended it. Leave out one of the two.")
        with self._hooks.timed(capture.step):
            capture.profiler.stop()
            content = _packed_trace(capture.profiler)
            for older in self._older.pop(capture.step, ()):
                profiles.set_aside(older)
            capture.path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(capture.path, content)


def _packed_trace(profiler: torch.profiler.profile) -> bytes:
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(plain))
        with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as sink:
            shutil.copyfileobj(source, sink)
            source.seek(max(0, source.tell() - 4096))
            if b'"traceName"' not in source.read():  # The export raises nothing on a full disk.
                raise OSError("The trace was cut short")
    return packed.getvalue()


def _rank() -> int:
    return launcher_rank() if (rank := own_rank()) is None else rank


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()
