"""The attempts of a run, and the writers in each. Nothing here grows with the run's length."""

import dataclasses
import math
import os
import time
from pathlib import Path
from typing import Any, Literal

from torchrl_obs.recording import layout
from torchrl_obs.recording.frames import scan
from torchrl_obs.recording.layout import RecordingError, Stream, WriterInfo
from torchrl_obs.recording.state import HEARTBEAT_S, ROW_START, State, Status, load_status

# A foreign log need not say whether its run has ended.
RunStatus = Status | Literal["unknown"]

# File times are coarse, so a file that changed more recently could do so again unseen.
SETTLED_AFTER_S = 3.0
_TAIL_BYTES = 1 << 14


@dataclasses.dataclass
class WriterFiles:
    """One writer's folder, and what it last said.

    Attributes:
        segments: The records of a foreign log, which are in memory and not in the folder.
    """

    folder: Path
    info: WriterInfo
    state: State
    status: RunStatus
    segments: dict[Stream, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_main(self) -> bool:
        return not self.folder.name.startswith(layout.JOINED_PREFIX)

    def last_step(self) -> int | None:
        if self.state.ending or self.status == "unknown" or self.state.last_step is None:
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
    def status(self) -> RunStatus:
        if not self.lead.is_main and any(writer.status == "running" for writer in self.writers):
            return "running"
        return self.lead.status

    @property
    def error(self) -> str | None:
        """Why the lead ended, and what other writers failed of, which is often the first cause."""
        failed = (writer for writer in self.writers[1:] if writer.status == "failed")
        others = {writer.state.error: writer for writer in failed}  # Ranks often fail alike.
        errors = [
            f"{w.info.name or f'A writer of rank {w.info.rank}'} failed: {error}"
            for error, w in others.items()
        ]
        return "\n".join(filter(None, [self.lead.state.error, *errors])) or None

    @property
    def replaces_from(self) -> float:
        """The step from which this attempt hides all that older ones logged."""
        first, resumed = self.lead.state.first_step, self.lead.info.start_step
        if first is None or not self.lead.is_main:
            return math.inf
        return resumed + 1 if resumed else first

    def logs_again(self, writer: WriterFiles) -> tuple[float, float]:
        """The steps before ``replaces_from`` at which what ``writer`` logs replaces its like."""
        if writer.is_main:
            return 0, self.replaces_from - 1
        resumed = self.lead.info.start_step
        return (resumed, resumed) if resumed and writer.info.rank else (0, -1)


# By folder: when that and the state in it last changed, and its writer.
Ended = dict[str, tuple[tuple[float, ...], list[WriterFiles]]]


def is_run(path: Path) -> bool:
    return (path / layout.FOLDER / layout.FORMAT_FILE).is_file()


def load_attempts(run_dir: Path, problems: list[str], ended: Ended | None = None) -> list[Attempt]:
    """Oldest first. Writers that cannot be read are added to ``problems``.

    Args:
        ended: Remembers the writers that have ended, which a later call need not read again.
    """
    if not is_run(run_dir):
        cause = "holds no recording" if run_dir.exists() else "does not exist"
        raise RecordingError(f"{run_dir} {cause}.")
    recording = run_dir / layout.FOLDER
    layout.check_format(recording)
    writers = []
    for name in sorted(os.listdir(recording)):
        if layout.MAIN_FOLDER.fullmatch(name) or name.startswith(layout.JOINED_PREFIX):
            try:
                if ended is None:
                    writers += _load(recording / name, problems)
                else:
                    writers += _load_if_changed(f"{recording}/{name}", problems, ended)
            except OSError as error:
                problems.append(f"{recording / name} cannot be read: {error.strerror}.")
    writers.sort(key=lambda writer: (not writer.is_main, writer.info.started))
    mains = {writer.info.attempt: writer for writer in writers if writer.is_main}
    attempts: dict[int, Attempt] = {}
    for writer in writers:
        number = _attempt_of(writer, mains)
        attempts.setdefault(number, Attempt(number, [])).writers.append(writer)
    return [attempts[number] for number in sorted(attempts)]


def _load_if_changed(folder: str, problems: list[str], ended: Ended) -> list[WriterFiles]:
    try:
        changed = tuple(os.stat(p).st_ctime for p in (folder, f"{folder}/{layout.STATE_FILE}"))
    except OSError:
        return _load(Path(folder), problems)
    if folder in ended and ended[folder][0] == changed:
        return ended[folder][1]
    is_settled, count = time.time() - max(changed) > SETTLED_AFTER_S, len(problems)
    writers = _load(Path(folder), problems)
    if is_settled and len(problems) == count and writers and writers[0].state.ending:
        ended[folder] = changed, writers
    return writers


def _load(folder: Path, problems: list[str]) -> list[WriterFiles]:
    path = folder / layout.INFO_FILE
    info = layout.load_info(path)
    if info is None:
        if not any(n == path.name or n.endswith(".segment") for n in os.listdir(folder)):
            return []  # It is starting at this moment, or died doing so.
        info = layout.load_info(path) or _recovered_info(folder, problems)
    state, status = load_status(folder, info)
    state = state or _recovered_state(folder, info, problems)
    if imported := info.environment.get("log"):  # No heartbeat ever stood behind its state.
        state.time = imported["updated"]
        return [WriterFiles(folder, info, state, state.ending or "unknown")]
    return [WriterFiles(folder, info, state, status)]


def _recovered_info(folder: Path, problems: list[str]) -> WriterInfo:
    for path in folder.glob(layout.spare_info_name("*")):
        if info := layout.load_info(path):
            problems.append(f"{folder / layout.INFO_FILE} is damaged or missing. Its copy is used.")
            return info
    problems.append(
        f"The description of {folder} is lost, with its config, rank and start step. Its records "
        "are read."
    )
    main = layout.MAIN_FOLDER.fullmatch(folder.name)
    return WriterInfo(
        id=folder.name,
        attempt=int(main[1]) if main else max(1, layout.latest_attempt(folder.parent)),
        rank=0,
        started=folder.stat().st_mtime,
        folder="",
        process=layout.Process("", "", 0, 0.0),
    )


def _recovered_state(folder: Path, info: WriterInfo, problems: list[str]) -> State:
    """The first step decides what an attempt replaces, and its metrics tell that too."""
    from torchrl_obs.run.storage.metric_segment import (
        logged_steps,  # Listing sound runs needs no Arrow.
    )

    problems.append(
        f"{folder / layout.STATE_FILE} is damaged or missing, so its ending is unknown."
    )
    paths = layout.segment_paths(folder, "metrics")
    steps = [step for path in paths[:1] + paths[-1:] for step in logged_steps(path)]
    first_step, last_step = next(iter(steps), None), max(steps, default=None)
    return State(time=info.started, first_step=first_step, last_step=last_step)


def _attempt_of(writer: WriterFiles, mains: dict[int, WriterFiles]) -> int:
    """A rank of a restart may open the run before its rank 0 does, and find the old attempt."""
    number = writer.info.attempt
    following = min((later for later in mains if later > number), default=None)
    if not writer.info.provisional or following is None:
        return number
    was_over = number not in mains or mains[number].state.time < writer.info.started
    lived_until = writer.state.time + (0 if writer.state.ending else HEARTBEAT_S)
    met_next = writer.status == "running" or mains[following].info.started <= lived_until
    return following if was_over and met_next else number
