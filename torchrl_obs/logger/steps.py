"""The run's x axis: the latest training step, now and a while ago."""

import bisect
import time

from torchrl_obs.arguments import ImpliedStep

_REMEMBERED = 4096


class Steps:
    """Tells the step of a call that was given none.

    Attributes:
        latest: The latest training step, or the step that the run starts from.
        known: Whether a training step has been logged.
    """

    def __init__(self, start_step: int = 0) -> None:
        self.latest: int = start_step or ImpliedStep(0)
        self.known = False
        self._history = [(0.0, self.latest)]

    def advance(self, step: int) -> None:
        self.latest, self.known = step, True
        if len(self._history) > 2 * _REMEMBERED:
            self._history = self._history[-_REMEMBERED:]
        self._history.append((time.time(), step))

    def at(self, when: float | None) -> int:
        """The latest step at that ``time.time()``, or now."""
        if when is None:
            return self.latest
        history = self._history
        return history[max(0, bisect.bisect(history, when, key=lambda entry: entry[0]) - 1)][1]
