"""Find the checkpoint to go back to. Rotation may have deleted it, and the run may have moved."""

import os
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from torchrl_obs.recording.state import is_here, location
from torchrl_obs.run.run import Run

Checkpoint = dict[str, Any]


class WayBack(NamedTuple):
    """The last checkpoint before a step that is not known to be gone, and a later one that is."""

    checkpoint: Checkpoint | None
    missing: Checkpoint | None


class Checkpoints:
    """The ``checkpoint`` events of a run, and which of them are on disk.

    A message need not be a path, or one of this machine. So a checkpoint counts as gone only where
    its folder holds another of the run's, or the run is still where this machine wrote it.
    """

    def __init__(self, run: Run) -> None:
        events = run.events(["kind", "message"]).to_pylist()
        self._logged = [event for event in events if event.pop("kind") == "checkpoint"]
        self._latest = {event["message"]: event for event in self._logged}
        leads = [attempt.lead for attempt in run.attempts() if not run.format]
        self._run_dir = run.path
        self._written_in = {
            PurePath(unquote(urlsplit(lead.info.folder).path)).parent.parent for lead in leads
        }
        self._is_at_home = all(
            is_here(lead.info) and lead.info.folder == location(lead.folder) for lead in leads
        )
        self._found = {message: path for message in self._latest if (path := self._find(message))}
        self._folders_in_sight = {PurePath(message).parent for message in self._found}

    def before(self, step: int) -> WayBack:
        missing = None
        for event in reversed(self._logged):
            if event["step"] is None or event["step"] >= step:
                continue
            if self._is_gone(event):
                missing = missing or event
            elif path := self._found.get(event["message"]):
                return WayBack({**event, "path": path}, missing)
            else:
                return WayBack(event, missing)
        return WayBack(None, missing)

    def _is_gone(self, event: Checkpoint) -> bool:
        if not (message := event["message"]):
            return False
        if message in self._found:  # A later one may have been saved over it.
            return bool(self._latest[message]["step"] != event["step"])
        folder = PurePath(message).parent
        return folder in self._folders_in_sight or (
            self._is_at_home and folder.is_absolute() and os.path.isdir(folder)
        )

    def _find(self, message: str | None) -> str | None:
        if not message:
            return None
        logged = PurePath(message)
        places = [self._run_dir / rest for rest in self._within_the_run(logged)]
        # A relative path is never tried from here: it would find another run's checkpoint.
        places.append(self._run_dir / logged)
        # Unlike Path.exists, this takes text that no path can be.
        found = (place for place in places if os.path.exists(place))
        return next((str(Path(place).absolute()) for place in found), None)

    def _within_the_run(self, logged: PurePath) -> list[PurePath]:
        """What follows the run's folder as it was, which a relative path names only the end of."""
        return [
            PurePath(*logged.parts[count:])
            for folder in self._written_in
            for count in range(len(logged.parts) - 1, 0, -1)
            if logged.parts[:count] == folder.parts[-count:]
        ]
