"""The damage that was met in a run."""

from torchrl_obs.guard import log
from torchrl_obs.text import printable


class Problems:
    """It does not refer to its run, so that a run that is dropped frees its memory at once.

    Attributes:
        listed: Each one once.
        times_met: Counts repeats too.
    """

    def __init__(self) -> None:
        self.listed: list[str] = []
        self.times_met = 0
        self._known: set[str] = set()

    def report(self, problem: str) -> None:
        self.times_met += 1
        if problem not in self._known:
            self._known.add(problem)
            self.listed.append(problem)
            log.warning("torchrl_obs: %s", printable(problem))
