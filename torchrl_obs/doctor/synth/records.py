"""Play a course, and give what each rank would have recorded."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchrl_obs.doctor.synth.course import CHECKPOINTS, GROUP_SIZE, Course, Curve
from torchrl_obs.doctor.synth.metrics import phase_seconds, step_metrics, time_metrics
from torchrl_obs.doctor.synth.rollouts import Rollouts, draw_rollouts
from torchrl_obs.doctor.synth.text import sample
from torchrl_obs.guard import Guard
from torchrl_obs.recording.frames import frame
from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.metric_frames import RowLayout
from torchrl_obs.recording.records import Event, Phase, encode
from torchrl_obs.recording.samples import sample_frames
from torchrl_obs.recording.text_budget import TextBudget

# However long a run is, about this many of its steps have rollouts, and this many have spans.
_STEPS_WITH_ROLLOUTS = 100
_STEPS_WITH_SPANS = 1000
_GROUPS_KEPT = 2


class Frames(NamedTuple):
    rank: int
    stream: Stream
    frames: bytes
    declaration: bytes = b""


class Playback:
    """Turns one stretch of steps after another into frames. The run ends now.

    Attributes:
        started: The Unix time at which it began.
        reward: The mean of the latest step.
    """

    def __init__(self, course: Course) -> None:
        self._course, self.reward = course, math.nan
        self._ranks = phase_seconds(course)
        totals = [np.sum(list(phases.values()), axis=0) for phases in self._ranks]
        self._step_seconds = np.max(totals, axis=0)
        elapsed = self._step_seconds.cumsum()
        self.started = time.time() - float(elapsed[-1])
        self._ends = self.started + elapsed

    def play(self, stretch: slice) -> Iterator[Frames]:
        course = self._course
        batches, noise = np.random.default_rng([course.seed, 2, stretch.start]).spawn(2)
        step_seconds, ends = self._step_seconds[stretch], self._ends[stretch]
        steps = stretch.start + 1 + np.arange(len(ends))
        rollouts = draw_rollouts(course, stretch, batches)
        metrics = step_metrics(course, stretch, rollouts, noise)
        metrics |= time_metrics(step_seconds, rollouts)
        self.reward = float(metrics["rollout/reward_mean"][-1])

        def rows_at(count: int) -> list[int]:
            return np.flatnonzero(steps % max(1, course.n_steps // count) == 0).tolist()

        for rank, phases in enumerate(self._ranks):
            phases = {name: seconds[stretch] for name, seconds in phases.items()}
            times = {f"time/{name}_s": seconds for name, seconds in phases.items()}
            yield _rows(rank, steps, ends, times if rank else metrics | times, slice(None))
            for row in rows_at(_STEPS_WITH_SPANS):
                start = ends[row] - step_seconds[row]
                yield Frames(rank, "phases", _spans(int(steps[row]), start, phases, row))
        for row in rows_at(_STEPS_WITH_ROLLOUTS):
            yield Frames(0, "samples", self._samples(int(steps[row]), rollouts, row))
        checkpoints = rows_at(CHECKPOINTS)
        accuracy = rollouts.correct.mean((1, 2))
        yield _rows(0, steps, ends, {"eval/reward": accuracy}, checkpoints)
        for row in checkpoints:
            event = Event(int(steps[row]), float(ends[row]), "checkpoint", f"ckpt-{steps[row]}")
            yield Frames(0, "events", frame(encode(event)))

    def _samples(self, step: int, rollouts: Rollouts, row: int) -> bytes:
        padding = self._course.padding[step - 1]
        samples = [
            sample(rollouts, (row, group, member), padding) | {"group_id": f"{step}.{group}"}
            for group, member in np.ndindex(_GROUPS_KEPT, GROUP_SIZE)
        ]
        return b"".join(sample_frames(step, samples, None, TextBudget(None), Guard(strict=True)))


def _rows(
    rank: int,
    steps: np.ndarray,
    times: Curve,
    metrics: dict[str, Curve],
    at: slice | list[int],
) -> Frames:
    layout = RowLayout(tuple(metrics))
    columns = (column[at].tolist() for column in (steps, times, *metrics.values()))
    frames = (frame(layout.pack(layout.id, *row)) for row in zip(*columns, strict=True))
    return Frames(rank, "metrics", b"".join(frames), layout.declaration)


def _spans(step: int, start: float, phases: dict[str, Curve], row: int) -> bytes:
    frames = []
    for name, seconds in phases.items():
        span = Phase(step, name, float(start), float(seconds[row]), None, 0, "MainThread")
        frames.append(frame(encode(span)))
        start += span.duration_s
    return b"".join(frames)
