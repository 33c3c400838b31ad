"""Make a run of many steps, rollouts and ranks in seconds, for ``scale.py``.

Three ranks are recorded as training would. The others are hard links to their files, which a reader
cannot tell from copies.
"""

import os
import random
from pathlib import Path

import numpy as np

from torchrl_obs import Recorder
from torchrl_obs.recording import layout
from torchrl_obs.recording.records import Phase

SIGNALS = ["reward_mean", "reward_std", "entropy", "kl_mean", "grad_norm", "loss", "clip_fraction"]
SIGNALS += ["completion_len_mean", "zero_variance_group_frac", "truncation_rate"]
METRICS = [*SIGNALS, *(f"metric_{number}" for number in range(30))]
RANKS, RECORDED_RANKS = 64, 3
# Over 64 ranks, that makes 10 rollouts and 12.8 spans a step.
ROLLOUTS_EVERY, GROUP_SIZE, PHASES_EVERY = 32, 5, 10
_STEPS_AT_ONCE = 1000


class Training:
    """One rank of a run whose reward rises, and whose KL blows up in its last fifth."""

    def __init__(self, recorder: Recorder, rank: int, steps: int) -> None:
        self._recorder, self._rank, self._steps = recorder, rank, steps
        self._random, self._noise = random.Random(rank), np.random.default_rng(rank)
        words = [f"{self._random.getrandbits(20):x}" for _ in range(5000)]
        self._corpus = " ".join(self._random.choices(words, k=200_000))

    def run(self, first: int, last: int) -> None:
        for start in range(first, last + 1, _STEPS_AT_ONCE):
            steps = np.arange(start, min(start + _STEPS_AT_ONCE, last + 1))
            if self._rank == 0:
                self._log_metrics(steps)
            for step in steps[steps % PHASES_EVERY == 0].tolist():
                self._log_phases(step)
            for step in steps[steps % ROLLOUTS_EVERY == 0].tolist():
                self._log_rollouts(step)

    def _log_metrics(self, steps: np.ndarray) -> None:
        rows = self._noise.normal(0.1, 0.005, (len(steps), len(METRICS)))
        rows[:, METRICS.index("reward_mean")] += 0.6 * steps / self._steps
        rows[steps > 0.8 * self._steps, METRICS.index("kl_mean")] *= 100
        for step, row in zip(steps.tolist(), rows.tolist(), strict=True):
            self._recorder.log_step(step, **dict(zip(METRICS, row, strict=True)))

    def _log_phases(self, step: int) -> None:
        for offset, name in enumerate(["generate", "train"]):
            start, seconds = 1.8e9 + step + offset, self._random.uniform(0.8, 0.9)
            self._recorder.log_phase(Phase(step, name, start, seconds, None, 0, "MainThread"), step)

    def _log_rollouts(self, step: int) -> None:
        draw, prompt = self._random, f"Question {self._random.randrange(50_000)}"
        rollouts = [
            {
                "prompt_text": prompt,
                "completion_text": self._corpus[(start := draw.randrange(10**6)) : start + 300],
                "reward_total": draw.gauss(0.1 + 0.6 * step / self._steps, 0.2),
                "advantage": draw.gauss(),
                "group_id": 0,
                "completion_len": draw.randrange(40, 80),
            }
            for _ in range(GROUP_SIZE)
        ]
        self._recorder.log_samples(step, rollouts)


def write_pair(run: Path, other: Path, steps: int, ranks: int) -> None:
    """A run, and one to compare it with, whose ranks had other prompts."""
    recorded = []
    for rank in range(min(ranks, RECORDED_RANKS)):
        with Recorder(run, rank=rank, total_steps=steps) as recorder:
            Training(recorder, rank, steps).run(1, steps)
        recorded += set((run / layout.FOLDER).glob("*/")).difference(recorded)
    for rank in range(len(recorded), ranks):
        _link_rank(run, rank, recorded[1 + rank % 2])
    for rank in range(ranks):
        _link_rank(other, rank, recorded[min(rank, 1)])


def _link_rank(run: Path, rank: int, original: Path) -> None:
    before = set(run.glob(f"{layout.FOLDER}/*/"))
    Recorder(run, rank=rank).close()
    (folder,) = set(run.glob(f"{layout.FOLDER}/*/")) - before
    (folder / layout.STATE_FILE).unlink()
    for path in [original / layout.STATE_FILE, *original.glob("*.segment")]:
        os.link(path, folder / path.name)
