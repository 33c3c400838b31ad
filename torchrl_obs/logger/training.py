"""Steps of the optimizer, and the rates that follow from them."""

import time

import msgspec

from torchrl_obs.guard import MetricError
from torchrl_obs.logger.tensors import Metrics

_TEN_YEARS_S = 10 * 365 * 86400


class GradNormSchedule:
    """Tells which gradient norms belong to an optimizer step, and notices when none ever does."""

    def __init__(self) -> None:
        self._settled = False
        self._first_step_at_offset: dict[int, int] = {}

    def check(self, step: int, accumulation: int, has_norm: bool) -> None:
        """Raise, once, when it is clear that norms arrive only between optimizer steps."""
        offset = step % accumulation
        if self._settled or (offset == 0 and has_norm):
            self._settled = True
            return
        if offset == 0:
            missed = bool(self._first_step_at_offset)
        else:
            # A loop that logs every n-th step reaches a multiple before any offset repeats.
            missed = has_norm and self._first_step_at_offset.setdefault(offset, step) != step
        if missed:
            self._settled = True
            raise MetricError(
                f"Norms arrived only at steps such as {min(self._first_step_at_offset.values())}, "
                f"which are no multiple of gradient_accumulation_steps={accumulation}. Count "
                "finished micro-batches from 1, and pass the norm at the optimizer's step."
            )


class Interval(msgspec.Struct):
    """The time since the previous rates.

    Attributes:
        steps: By kind, all so far.
        new_steps: Those in this time.
        earlier_tokens: Of the batches in this time before the last.
    """

    seconds: float
    steps: dict[str, int]
    new_steps: dict[str, int]
    earlier_tokens: float


class Stopwatch:
    def __init__(self, start_time: float | None, start_step: int) -> None:
        self._time = start_time
        self._step = start_step
        self.tokens = 0.0
        self._is_paused = False

    def pause(self) -> None:
        """No interval that reaches into a pause gives rates."""
        self._time, self._is_paused = None, True

    def resume(self) -> None:
        self._is_paused = False

    def lap(self, step: int, accumulation: int | None) -> Interval:
        since, earlier, tokens = self._time, self._step, self.tokens
        self._time, self._step, self.tokens = time.time(), step, 0.0
        elapsed = 0.0 if since is None else self._time - since
        if self._is_paused:
            self._time = None
        if since and elapsed > _TEN_YEARS_S:
            raise MetricError("start_time is from another clock. Pass time.time().")
        sizes = {"gradient_steps": 1} | ({"optim_steps": accumulation} if accumulation else {})
        steps = {name: step // size for name, size in sizes.items()}
        new_steps = {name: steps[name] - earlier // size for name, size in sizes.items()}
        return Interval(elapsed, steps, new_steps if step >= earlier else {}, tokens)


def throughput(interval: Interval, tokens: float | None, write_count: float | None) -> Metrics:
    """``throughput/{gradient,optim}_steps_per_{second,write}`` and ``tokens_per_second``."""
    rates = {}
    if interval.seconds > 0:
        amounts = interval.new_steps | ({} if tokens is None else {"tokens": tokens})
        rates = {f"{name}_per_second": n / interval.seconds for name, n in amounts.items()}
    if write_count:
        rates |= {f"{name}_per_write": n / write_count for name, n in interval.steps.items()}
    return {f"throughput/{name}": rate for name, rate in rates.items()}
