"""The files of one process in a recording, and the thread that looks after them."""

import errno
import os
import queue
import threading
import time
import uuid
from collections import deque
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, get_args

from torchrl_obs.config import without_secrets
from torchrl_obs.guard import Guard
from torchrl_obs.recording import endings, layout, records
from torchrl_obs.recording import state as states
from torchrl_obs.recording.frames import frame
from torchrl_obs.recording.journal import Journal
from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.seal import seal
from torchrl_obs.text import printable

_LONGEST_SEARCHED_ERROR = 1 << 16  # Far more than is kept, so that no kept secret is cut in two.
_DISK_CURE = "Training goes on. Free some space, or mend the folder, and recording resumes."


class Writer:
    """Owns one folder of a recording. No other process or ``Writer`` ever writes to it.

    Args:
        recording: The recording's folder.
        guard: Reports a disk that fails.
        rank: Of this process.
        description: Fields of the main writer's ``WriterInfo``. ``None`` joins an attempt.
        attempt: The attempt to join, if not the latest.
        provisional: See ``WriterInfo``. ``None`` is for a rank, which looks for its rank 0.
        guest: The process that the records are from, if not this one.
    """

    def __init__(
        self,
        recording: Path,
        guard: Guard,
        rank: int,
        description: dict[str, Any] | None,
        attempt: int | None = None,
        provisional: bool | None = False,
        guest: layout.Guest | None = None,
    ) -> None:
        self._guest = guest
        self.recording, self.rank, self.attempt = recording, rank, attempt
        self.state = states.State()
        self._guard, self._description, self._provisional = guard, description, provisional
        self._id, self._started = uuid.uuid4().hex, time.time()
        self._folder: Path | None = None
        self._described = False
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()  # A signal handler may log in the middle of a call.
        self._behind = True
        self._full: deque[tuple[Stream, Path]] = deque()
        self._sealing = threading.Lock()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()  # Safe in a signal handler.
        self._journals = {
            stream: Journal(stream, self._own_folder, self._on_full) for stream in get_args(Stream)
        }

    def open(self) -> None:
        """Create the folder. A full disk only delays that, and any other failure is raised."""
        try:
            self._own_folder()
        except OSError as error:
            if error.errno not in layout.NO_ROOM:
                raise
            with self._disk_guard():
                raise
        self._start()

    def for_forked_child(self) -> "Writer":
        """A writer in the same attempt, which creates its folder when it first logs."""
        return Writer(self.recording, self._guard, self.rank, None, self.attempt, self._provisional)

    def for_guest(self, guest: layout.Guest) -> "Writer":
        """Likewise, for the records of another process."""
        return Writer(self.recording, self._guard, guest.rank, None, self.attempt, guest=guest)

    def is_superseded(self) -> bool:
        """Whether a later attempt has started."""
        return os.path.exists(self.recording / layout.main_folder((self.attempt or 0) + 1))

    def append(self, stream: Stream, step: int | None, frames: bytes, names: bytes = b"") -> None:
        """Write frames. ``step`` is progress unless implied, and ``names`` declares names."""
        with self._lock:
            state = self.state
            if type(step) is int:
                if state.last_step is None:
                    # Readers need the first step at once: it decides what this attempt replaces.
                    state.first_step = state.last_step = step
                    self._behind = True
                elif step > state.last_step:
                    state.last_step = step
            try:
                if self._thread is None:
                    self._start()
                self._journals[stream].append(frames, names)
                if self._behind or state.ending:
                    self._catch_up()
                if self._guest:  # The files of a thousand ranks cannot all stay open.
                    self._journals[stream].close()
            except (OSError, layout.RecordingError):
                self._behind = True
                with self._disk_guard():
                    raise

    def flush(self) -> None:
        """Write what a full disk held up, and have the file system store everything."""
        if self._thread is None:
            return  # A forked child that never logged.
        with self._disk_guard():
            with self._lock:
                folder = self._catch_up()
                paths = [journal.path for journal in self._journals.values() if journal.path]
            # Network file systems show other hosts nothing until this.
            for path in [*paths, folder / layout.STATE_FILE]:
                _sync(path)
            with suppress(OSError):  # Not every file system can.
                _sync(folder)

    def end(self, ending: states.Ending, error: str | None) -> None:
        """Record how the run ended, unless that is known already, and stop the thread."""
        if self.state.ending:
            return
        if error is not None:
            error = without_secrets(error[:_LONGEST_SEARCHED_ERROR])
            self.state.error = printable(error)[: states.MAX_ERROR_CHARACTERS]
        self.state.ending = ending
        if error and self._guest and self._thread is None:  # Its failure is all that it tells.
            self._start()
        try:
            self.flush()
        finally:
            endings.forget(self.end)
            self._wake.put(None)
            # Not a join: under a signal handler, the thread may be waiting for our own lock.
            with self._sealing:
                while self._full and error is None:  # A job that is being stopped cannot wait.
                    self._seal_next()
                self._full.clear()
        if any(journal.backlog or journal.dropped for journal in self._journals.values()):
            self._guard.warn("lost", f"The latest records never reached {self.recording.parent}.")

    def _disk_guard(self) -> AbstractContextManager[None]:
        return self._guard(f"to {self.recording.parent}", _DISK_CURE, site="recording")

    def _catch_up(self) -> Path:
        """Write the backlogs and then the state, which a full disk still has room for."""
        try:
            folder = self._own_folder()
            try:
                self._write_backlogs()
            finally:
                self.state.ends = {s: j.end for s, j in self._journals.items() if j.end}
                states.save_state(folder, self.state)
        finally:
            if self.state.ending or self._guest:
                for journal in self._journals.values():
                    journal.close()
        self._behind = False
        return folder

    def _write_backlogs(self) -> None:
        for stream, journal in self._journals.items():
            journal.flush()
            if journal.dropped:
                message = f"{journal.dropped} calls that logged {stream} could not be written."
                event = records.Event(self.state.last_step, time.time(), "records_lost", message)
                journal.dropped = 0
                self._journals["events"].append(frame(records.encode(event)))

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._look_after, name="Recorder", daemon=True)
        if not self.state.ending:
            self._thread.start()
            endings.end_with_the_process(self.end, is_short=self._is_short)

    def _is_short(self) -> bool:
        """A loop that counts from 0 ends one step before ``total_steps``."""
        return (self.state.last_step or 0) + 1 < ((self._description or {}).get("total_steps") or 0)

    def _look_after(self) -> None:
        """Beat, and seal full journals, until the writer ends."""
        while True:
            with suppress(queue.Empty):
                self._wake.get(timeout=states.HEARTBEAT_S)
            if self.state.ending:
                return
            try:
                self.flush()
                with self._sealing:
                    if self._full:
                        self._seal_next()
            except Exception as error:  # noqa: BLE001  A strict guard has nobody to raise to here.
                self._guard.warn("recording", f"Could not write to {self.recording}. {error}")

    def _on_full(self, stream: Stream, path: Path) -> None:
        self._full.append((stream, path))
        self._wake.put(None)

    def _seal_next(self) -> None:
        stream, path = self._full.popleft()
        with self._disk_guard():
            seal(stream, self._own_folder() / path.name)

    def _own_folder(self) -> Path:
        """Create the folder, unless that is done. After an error it can be called again."""
        if self._folder is None:
            layout.create(self.recording)
            self._folder = self._join() if self._description is None else self._start_attempt()
        if not self._described:
            info = layout.WriterInfo(
                id=self._id,
                attempt=self.attempt or 1,
                rank=self.rank,
                started=self._started,
                folder=states.location(self._folder),
                process=self._guest.process if self._guest else states.this_process(),
                name=self._guest.name if self._guest else None,
                provisional=bool(self._provisional),
                **self._description or {},
            )
            states.save_state(self._folder, self.state)
            layout.save_info(self._folder, info)
            self._described = True
        # After a deletion, a folder of the same name may be another run's.
        elif not (self._folder / layout.spare_info_name(self._id)).exists():
            raise FileNotFoundError(errno.ENOENT, "Deleted or moved", str(self._folder))
        return self._folder

    def _join(self) -> Path:
        self.attempt = self.attempt or max(1, layout.latest_attempt(self.recording))
        if self._provisional is None:
            main = _running_writer(self.recording / layout.main_folder(self.attempt))
            self._provisional = not (main and states.is_here(main))
        folder = self.recording / f"{layout.JOINED_PREFIX}{self._id}"
        folder.mkdir(exist_ok=True)
        return folder

    def _start_attempt(self) -> Path:
        while True:
            previous = layout.latest_attempt(self.recording)
            folder = self.recording / layout.main_folder(previous + 1)
            with suppress(FileExistsError):  # mkdir picks one winner, on network file systems too.
                folder.mkdir()
                break
        self.attempt = previous + 1
        if previous and _seems_alive(self.recording / layout.main_folder(previous)):
            self._guard.warn(
                "two writers",
                f"Attempt {previous} of {self.recording.parent} seems to be running still. This "
                f"one is attempt {self.attempt}, and replaces it in the default view. Use another "
                "folder for another run, or join=True to add to that one.",
            )
        return folder


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _running_writer(folder: Path) -> layout.WriterInfo | None:
    with suppress(layout.RecordingError):  # It may be another user's.
        info = layout.load_info(folder / layout.INFO_FILE)
        return info if info and states.load_status(folder, info)[1] == "running" else None
    return None


def _seems_alive(folder: Path) -> bool:
    if (folder / layout.INFO_FILE).exists():
        return _running_writer(folder) is not None
    # It is starting at this very moment, or died doing so.
    return time.time() - folder.stat().st_mtime < states.HEARTBEAT_S
