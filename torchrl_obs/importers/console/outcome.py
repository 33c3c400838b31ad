"""How an attempt ended, going by what was printed after its last row."""

from torchrl_obs.importers.console.scanner import Ended
from torchrl_obs.importers.log import Log
from torchrl_obs.recording.state import Ending

_MAX_ERRORS = 3
# Workers often print errors while a finished or cancelled job shuts down.
_PRECEDENCE: tuple[Ending, ...] = ("finished", "cancelled", "failed")


class Outcome:
    """Ranks and launchers each print an error, so the first few distinct ones are kept."""

    def __init__(self) -> None:
        self._statuses: set[Ending] = set()
        self._errors: list[str] = []

    def note(self, ending: Ended) -> None:
        self._statuses.add(ending.status)
        if ending.error and ending.error not in self._errors and len(self._errors) < _MAX_ERRORS:
            self._errors.append(ending.error)

    def clear(self) -> None:
        """Training went on, so none of that ended it."""
        self._statuses.clear()
        self._errors.clear()

    def apply(self, log: Log) -> None:
        if status := next((status for status in _PRECEDENCE if status in self._statuses), None):
            log.end(status, None if status == "finished" else "\n".join(self._errors) or None)
