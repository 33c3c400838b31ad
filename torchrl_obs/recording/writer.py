"""The files of one process in a recording, and the thread that looks after them."""

import os
import queue
import threading
import time
import uuid
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, get_args

import msgspec

from torchrl_obs.config import without_secrets
from torchrl_obs.guard import Guard
from torchrl_obs.recording import endings, layout, records
from torchrl_obs.recording import state as states
from torchrl_obs.recording.frames import frame
from torchrl_obs.recording.journal import Journal
from torchrl_obs.recording.layout import Stream
from torchrl_obs.recording.seal import seal
from torchrl_obs.text import printable

_DISK_CURE = "Training goes on. Free some space, or mend the folder, and recording resumes."


class Writer:
    """Owns one folder of a recording. No other process or ``Writer`` ever writes to it.

    Args:
        recording: The recording's folder.
        guard: Reports a disk that fails.
        rank: Of this process.
        description: Fields of the main writer's ``WriterInfo``. ``None`` joins an attempt.
        attempt: The attempt to join, if not the latest.
    """

    def __init__(
        self,
        recording: Path,
        guard: Guard,
        rank: int,
        description: dict[str, Any] | None,
        attempt: int | None = None,
    ) -> None:
        self.recording, self.rank, self.attempt = recording, rank, attempt
        self.state = states.State()
        self._guard, self._description = guard, description
        self._id, self._started = uuid.uuid4().hex, time.time()
        self._folder: Path | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()  # A signal handler may log in the middle of a call.
        self._failing = False
        self._full: queue.SimpleQueue[tuple[Stream, Path] | None] = queue.SimpleQueue()
        self._journals = {
            stream: Journal(stream, self.open, lambda *segment: self._full.put(segment))
            for stream in get_args(Stream)
        }

    def open(self) -> Path:
        """Create the folder, unless that is done. After an error it can be called again."""
        if self._folder is None:
            layout.create(self.recording)
            self._folder = self._join() if self._description is None else self._start_attempt()
        if self._thread is None:
            location, process = states.describe_writer(self._folder)
            info = layout.WriterInfo(
                id=self._id,
                attempt=self.attempt or 1,
                rank=self.rank,
                started=self._started,
                folder=location,
                process=process,
                **self._description or {},
            )
            layout.replace_file(self._folder / layout.STATE_FILE, states.EMPTY_STATE_FILE)
            states.save_state(self._folder, self.state)
            layout.replace_file(self._folder / layout.INFO_FILE, msgspec.json.encode(info))
            self._thread = threading.Thread(target=self._look_after, name="Recorder", daemon=True)
            self._thread.start()
            endings.end_with_the_process(self.end)
        return self._folder

    def append(self, stream: Stream, step: int | None, frames: bytes, names: bytes = b"") -> None:
        """Write frames. ``step`` counts as progress, and ``names`` declares metric names."""
        with self._lock:
            state = self.state
            first = state.first_step is None and step is not None
            if first:
                state.first_step = state.last_step = step
            elif step is not None and step > state.last_step:  # type: ignore[operator]
                state.last_step = step
            try:
                self._journals[stream].append(frames, names)
                # Readers need the first step at once: it decides what this attempt replaces.
                if first or self._failing or state.ending:
                    self._catch_up()
            except OSError:
                self._failing = True
                with self.disk_guard():
                    raise

    def flush(self) -> None:
        """Write what a full disk held up, and have the file system store everything."""
        if self._folder is None and not self._failing and self._description is None:
            return  # A forked child that never logged.
        with self.disk_guard():
            with self._lock:
                self._catch_up()
                paths = [journal.path for journal in self._journals.values() if journal.path]
            # Network file systems show other hosts nothing until this.
            for path in [*paths, self.open() / layout.STATE_FILE]:
                with path.open("rb") as file:
                    os.fsync(file.fileno())

    def end(self, ending: states.Ending, error: str | None) -> None:
        """Record how the run ended, unless that is known already, and stop the thread."""
        if self.state.ending:
            return
        if error is not None:
            self.state.error = printable(without_secrets(error))[: states.MAX_ERROR_CHARACTERS]
        self.state.ending = ending
        try:
            self.flush()
        finally:
            endings.forget(self.end)
            self._full.put(None)
            if self._thread and error is None:  # Sealing can wait if the job is being stopped.
                self._thread.join()
            with self._lock:
                for journal in self._journals.values():
                    with self.disk_guard():
                        journal.close()
        lost = sum(bool(j.backlog) + j.dropped for j in self._journals.values())
        if lost:
            self._guard.warn("lost", f"The latest records never reached {self.recording.parent}.")

    def disk_guard(self) -> AbstractContextManager[None]:
        return self._guard(f"to {self.recording.parent}", _DISK_CURE, site="recording")

    def _catch_up(self) -> None:
        states.save_state(self.open(), self.state)
        for stream, journal in self._journals.items():
            journal.flush()
            if journal.dropped:
                message = f"{journal.dropped} calls that logged {stream} found the disk full."
                event = records.Event(self.state.last_step, time.time(), "records_lost", message)
                journal.dropped = 0
                self._journals["events"].append(frame(records.encode(event)))
        self._failing = False

    def _look_after(self) -> None:
        """Seal full journals and beat, until the writer ends."""
        next_beat = time.monotonic() + states.HEARTBEAT_S
        while True:
            try:
                with suppress(queue.Empty):
                    segment = self._full.get(timeout=max(0, next_beat - time.monotonic()))
                    if segment is None:
                        return
                    with self.disk_guard():
                        seal(*segment)
                if time.monotonic() >= next_beat:
                    next_beat = time.monotonic() + states.HEARTBEAT_S
                    self.flush()
            except Exception as error:  # noqa: BLE001  A strict guard has nobody to raise to here.
                self._guard.warn("recording", f"Could not write to {self.recording}. {error}")

    def _join(self) -> Path:
        self.attempt = self.attempt or layout.latest_attempt(self.recording)
        folder = self.recording / f"{layout.JOINED_PREFIX}{self._id}"
        folder.mkdir()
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


def _seems_alive(folder: Path) -> bool:
    try:
        return states.load_writer(folder)[2] == "running"
    except (OSError, msgspec.DecodeError):  # It is starting at this very moment, or died doing so.
        return time.time() - folder.stat().st_mtime < states.HEARTBEAT_S
