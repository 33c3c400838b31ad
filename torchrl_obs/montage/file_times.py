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
        result = self._result(checkpoint)
        if (gap := self._gap(checkpoint)) > MAX_GAP_SECONDS:
            raise MontageError(
                f"Its time is {gap:,.0f} s from that of the nearest result, and "
                f"{MAX_GAP_SECONDS} s is the most. {_CURE}"
            )
        if doubt := self._cross_check(checkpoint) or self._rival(checkpoint):
            warn(
                f"By its file time, {checkpoint.name} is taken to be of iteration "
                f"{result.iteration}, but {doubt}."
            )
        return result

    def _cross_check(self, checkpoint: Path) -> str | None:
        """Later checkpoints must match later results. Gives what doubt is left."""
        row, time = self._rows[checkpoint], self._saved[checkpoint]
        agreeing, sharing, direction = 0, [], -1
        may_be_copy = time > self._times[-1]
        for other, their_time in self._saved.items():
            if other == checkpoint:
                direction = 1
            elif min(abs(their_time - time), self._gap(other)) > MAX_GAP_SECONDS:
                continue  # Far from this and from every result, so it was touched by itself.
            elif (self._rows[other] - row) * direction > 0:
                agreeing += 1
            elif self._rows[other] == row:
                sharing.append((other, (their_time - time) * direction > 0))
            # A write only moves a time forward, so of two out of order the first was touched.
            elif direction > 0 or not self._was_written_later(other):
                raise self._disorder(checkpoint, other)
            else:
                may_be_copy = True
        if sharing:
            # An iteration may be saved twice. A copy gives many one result, as a rule the last.
            (other, is_in_order), *more = sharing
            is_last = row == self._nearest(self._times[-1])
            if more or not (agreeing or (is_in_order and not is_last)):
                raise self._disorder(checkpoint, other)
            return f"so is {other.name}"
        if may_be_copy and row and not agreeing:
            return "no other checkpoint bears that out, and a copy loses the times of files"
        return None

    def _was_written_later(self, checkpoint: Path) -> bool:
        """Its time may be that of its sidecar, or of something that was done after training."""
        return (checkpoint / SIDECAR).exists() or self._saved[checkpoint] > self._times[-1]

    def _rival(self, checkpoint: Path) -> str | None:
        """Tune saves after a result, so a slow save lies nearer to the next one."""
        ended = bisect_right(self._times, self._saved[checkpoint])
        if ended and (rival := self._results[ended - 1]) != self._result(checkpoint):
            return f"the last to end before that time was {rival.iteration}"
        return None

    def _disorder(self, checkpoint: Path, other: Path) -> MontageError:
        return MontageError(
            f"Its time points to iteration {self._result(checkpoint).iteration}, and that of "
            f"{other.name} to {self._result(other).iteration}, so the times cannot be trusted. "
            f"{_CURE}"
        )

    def _result(self, checkpoint: Path) -> Result:
        return self._results[self._rows[checkpoint]]

    def _gap(self, checkpoint: Path) -> float:
        return abs(self._saved[checkpoint] - self._result(checkpoint).time)

    def _nearest(self, time: float) -> int:
        """The earlier row on a tie."""
        after = bisect_left(self._times, time)
        nearest = min(self._times[max(after - 1, 0) : after + 1], key=lambda t: abs(t - time))
        return bisect_left(self._times, nearest)


def _saved_at(checkpoint: Path) -> float:
    markers = (checkpoint / name for name in _MARKERS)
    return next(filter(Path.exists, markers), checkpoint).stat().st_mtime
