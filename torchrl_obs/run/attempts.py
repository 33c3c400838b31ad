"""The attempts of a run, and the writers in each. Nothing here grows with the run's length."""

import dataclasses
import math
import os
from pathlib import Path

import msgspec

from torchrl_obs.recording import layout
from torchrl_obs.recording.frames import scan
from torchrl_obs.recording.layout import RecordingError, WriterInfo
from torchrl_obs.recording.state import HEARTBEAT_S, ROW_START, State, Status, load_writer

_TAIL_BYTES = 1 << 14


@dataclasses.dataclass
class WriterFiles:
    """One writer's folder, and what it last said."""

    folder: Path
    info: WriterInfo
    state: State
    status: Status

    @property
    def is_main(self) -> bool:
        return not self.folder.name.startswith(layout.JOINED_PREFIX)

    def last_step(self) -> int | None:
        if self.state.ending or self.state.last_step is None:
            return self.state.last_step
        # The state is as old as the last heartbeat, and the end of the journal is not.
        steps = [self.state.last_step]
        for path in layout.segment_paths(self.folder, "metrics")[-1:]:
            with path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                rows = [payload for payload in scan(file.read()).payloads if any(payload[:8])]
            steps += [ROW_START.unpack_from(row)[1] for row in rows]
        return max(steps)


@dataclasses.dataclass
class Attempt:
    """One start of a run, with the ranks and other processes that joined it.

    Attributes:
        number: Counted from 1.
        writers: The main writer comes first, once it has started.
    """

    number: int
    writers: list[WriterFiles]

    @property
    def lead(self) -> WriterFiles:
        return self.writers[0]

    @property
    def status(self) -> Status:
        if not self.lead.is_main and any(writer.status == "running" for writer in self.writers):
            return "running"
        return self.lead.status

    @property
    def replaces_from(self) -> float:
        """The step from which this attempt hides all that older ones logged."""
        first, resumed = self.lead.state.first_step, self.lead.info.start_step
        if first is None or not self.lead.is_main:
            return math.inf
        return resumed + 1 if 0 < resumed <= first else first


def is_run(path: Path) -> bool:
    return (path / layout.FOLDER / layout.FORMAT_FILE).is_file()


def load_attempts(run_dir: Path, problems: list[str]) -> list[Attempt]:
    """Oldest first. Writers that cannot be read are added to ``problems``."""
    if not is_run(run_dir):
        cause = "holds no recording" if run_dir.exists() else "does not exist"
        hint = " `torchrl-obs ls` lists the runs under a folder." if run_dir.is_dir() else ""
        raise RecordingError(f"{run_dir} {cause}.{hint}")
    recording = run_dir / layout.FOLDER
    layout.check_format(recording)
    writers = []
    for name in os.listdir(recording):
        if layout.MAIN_FOLDER.fullmatch(name) or name.startswith(layout.JOINED_PREFIX):
            writers += _load(recording / name, problems)
    writers.sort(key=lambda writer: (not writer.is_main, writer.info.started))
    mains = {writer.info.attempt: writer for writer in writers if writer.is_main}
    attempts: dict[int, Attempt] = {}
    for writer in writers:
        number = writer.info.attempt + _came_early(writer, mains)
        attempts.setdefault(number, Attempt(number, [])).writers.append(writer)
    return [attempts[number] for number in sorted(attempts)]


def _load(folder: Path, problems: list[str]) -> list[WriterFiles]:
    has_records = any(name.endswith(".segment") for name in os.listdir(folder))
    try:
        return [WriterFiles(folder, *load_writer(folder))]
    except (OSError, msgspec.DecodeError) as error:
        if not has_records:  # It is starting at this moment, or died doing so.
            return []
        problems.append(f"The description of {folder} is lost ({error}). Its records are read.")
    main = layout.MAIN_FOLDER.fullmatch(folder.name)
    stand_in = WriterInfo(
        id=folder.name,
        attempt=int(main[1]) if main else max(1, layout.latest_attempt(folder.parent)),
        rank=0,
        started=folder.stat().st_mtime,
        folder="",
        process=layout.Process("", "", 0, 0.0),
    )
    return [WriterFiles(folder, stand_in, State(), "lost")]


def _came_early(writer: WriterFiles, mains: dict[int, WriterFiles]) -> bool:
    """Whether this is a rank of a restart that opened the run before its rank 0 did."""
    found, following = mains.get(writer.info.attempt), mains.get(writer.info.attempt + 1)
    if writer.is_main or found is None or following is None:
        return False
    lived_until = writer.state.time + (0 if writer.state.ending else HEARTBEAT_S)
    return found.state.time < writer.info.started and following.info.started <= lived_until
