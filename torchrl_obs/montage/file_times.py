"""Match a checkpoint to a result by its time, unless the times were lost in a copy."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from pathlib import Path

from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.names import SIDECAR
from torchrl_obs.montage.results import Result
from torchrl_obs.montage.saved_iteration import STATE_FILE

MAX_GAP_SECONDS = 300
_MARKERS = ("rllib_checkpoint.json", STATE_FILE)
_CURE = (
    "A copy loses the times of files: make it with `cp -a` or `rsync -a`, or give each "
    f"checkpoint a {SIDECAR}."
)


class FileTimes:
    """The times of all of a trial's checkpoints, which bear each other out or do not."""

    def __init__(self, checkpoints: list[Path], results: list[Result]) -> None:
        self._results = sorted(results, key=lambda result: result.time)
        self._times = [result.time for result in self._results]
        self._saved = {checkpoint: _saved_at(checkpoint) for checkpoint in checkpoints}
        self._rows = {checkpoint: self._nearest(time) for checkpoint, time in self._saved.items()}

    def result_of(self, checkpoint: Path, warn: Callable[[str], None]) -> Result:
        result = self._results[row := self._rows[checkpoint]]
        if (gap := self._gap(checkpoint)) > MAX_GAP_SECONDS:
            raise MontageError(
                f"Its time is {gap:,.0f} s from that of the nearest result, and "
                f"{MAX_GAP_SECONDS} s is the most. {_CURE}"
            )
        is_alone = not self._check_order(checkpoint)
        guess = f"{checkpoint.name} is taken to be of iteration {result.iteration}"
        if is_alone and self._saved[checkpoint] > self._times[-1] and row:
            warn(f"{guess}, the last, by its file time alone. In a copy, that may be wrong.")
        rival = self._results[bisect_right(self._times, result.time) - 1]
        if rival.iteration != result.iteration:
            warn(f"{guess}, but iteration {rival.iteration} ended at the same time.")
        return result

    def _check_order(self, checkpoint: Path) -> int:
        """Later checkpoints must match later results. Gives how many others could be asked."""
        witnesses, direction = 0, -1
        for other, time in self._saved.items():
            is_near = abs(time - self._saved[checkpoint]) <= MAX_GAP_SECONDS
            if other == checkpoint:
                direction = 1
            # One that is far from this and from every result was touched by itself.
            elif is_near or self._gap(other) <= MAX_GAP_SECONDS:
                witnesses += 1
                if (self._rows[other] - self._rows[checkpoint]) * direction <= 0:
                    ours, theirs = (self._results[self._rows[c]] for c in (checkpoint, other))
                    raise MontageError(
                        f"Its time points to iteration {ours.iteration}, and that of {other.name} "
                        f"to {theirs.iteration}, so the times cannot be trusted. {_CURE}"
                    )
        return witnesses

    def _gap(self, checkpoint: Path) -> float:
        return abs(self._saved[checkpoint] - self._times[self._rows[checkpoint]])

    def _nearest(self, time: float) -> int:
        """The earlier row on a tie."""
        after = bisect_left(self._times, time)
        nearest = min(self._times[max(after - 1, 0) : after + 1], key=lambda t: abs(t - time))
        return bisect_left(self._times, nearest)


def _saved_at(checkpoint: Path) -> float:
    markers = (checkpoint / name for name in _MARKERS)
    return next(filter(Path.exists, markers), checkpoint).stat().st_mtime
