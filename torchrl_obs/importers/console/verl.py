"""verl's rows, which name their step, and the phases in them."""

import functools

from torchrl_obs.importers.console.outcome import Outcome
from torchrl_obs.importers.console.rows import are_alike
from torchrl_obs.importers.console.scanner import VerlRow
from torchrl_obs.importers.log import Log

_TIMING_PREFIXES = ("timing_s", "timing")
_EVALUATION_PREFIXES = ("val", "test_score")
_INSIDE_GENERATION = ("generate_sequences", "reshard")
_OUTSIDE_STEP = ("step", "start_profile", "stop_profile")
# Inside "step" or after it, depending on verl's version.
_MAYBE_INSIDE_STEP = ("testing", "save_checkpoint")
_ROUNDING_S = 0.01


class VerlReader:
    def __init__(self, log: Log) -> None:
        self.outcome = Outcome()
        self._log = log
        self._previous: VerlRow | None = None
        # For each metric, since validation may lag behind training.
        self._last_steps: dict[str, int] = {}

    def add_row(self, row: VerlRow) -> None:
        step, metrics = row
        first = next(iter(metrics))
        if step <= self._last_steps.get(first, -1):
            if self._is_echo(row):
                return
            self.outcome.apply(self._log)
            # A resume begins by validating its checkpoint, whose training metrics stay.
            validates = all(name.startswith(_EVALUATION_PREFIXES) for name in metrics)
            self._log.restart(start_step=step if validates else 0)
            self._last_steps.clear()
        self.outcome.clear()
        self._previous = row
        self._last_steps.update(dict.fromkeys(metrics, step))
        self._log.add_row(step, metrics)
        lengths = {phase: metrics[name] for phase, name in _timings(tuple(metrics))}
        for phase, seconds in lengths.items():
            self._log.add_phase(step, phase, seconds, _parent(phase, lengths))

    def _is_echo(self, row: VerlRow) -> bool:
        """Whether it was printed twice."""
        before = self._previous
        return (
            before is not None
            and row.step == before.step
            and are_alike(row.metrics, before.metrics)
        )


@functools.lru_cache(64)
def _timings(names: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each phase and its metric. Longer names, such as ``timing_s/tool/max``, are statistics."""
    parts = ((name, *name.partition("/")[::2]) for name in names)
    return [
        (phase, name)
        for name, prefix, phase in parts
        if prefix in _TIMING_PREFIXES and phase and "/" not in phase
    ]


def _parent(phase: str, lengths: dict[str, float]) -> str | None:
    if phase in _INSIDE_GENERATION and "gen" in lengths:
        return "gen"
    if phase in _OUTSIDE_STEP or "step" not in lengths:
        return None
    if phase in _MAYBE_INSIDE_STEP:
        others = (*_INSIDE_GENERATION, *_OUTSIDE_STEP, *_MAYBE_INSIDE_STEP)
        busy = sum(seconds for name, seconds in lengths.items() if name not in others)
        return "step" if busy + lengths[phase] <= lengths["step"] + _ROUNDING_S else None
    return "step"
