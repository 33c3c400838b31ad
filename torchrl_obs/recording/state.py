"""A writer's heartbeat, status and progress, and whether it still lives."""

import os
import socket
import struct
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from torchrl_obs.recording.frames import frame, scan
from torchrl_obs.recording.layout import INFO_FILE, STATE_FILE, Process, WriterInfo

Ending = Literal["finished", "failed", "cancelled", "halted"]
Status = Literal["running", "lost"] | Ending

HEARTBEAT_S = 5.0
LOST_AFTER_S = 120.0
MAX_ERROR_CHARACTERS = 1800
# A row of metrics starts with the id of its names, its step and its wall time.
ROW_START = struct.Struct("<8sqd")

# The file has two slots that are overwritten in turn: one is always whole, and a full disk has
# room for both.
_SLOT_SIZE = 8192
EMPTY_STATE_FILE = bytes(2 * _SLOT_SIZE)


class State(msgspec.Struct):
    revision: int = 0
    time: float = 0.0
    ending: Ending | None = None
    error: str | None = None
    first_step: int | None = None
    last_step: int | None = None
    rewards: dict[str, float] = {}


def save_state(folder: Path, state: State) -> None:
    state.revision += 1
    state.time = time.time()
    with (folder / STATE_FILE).open("r+b", buffering=0) as file:
        file.seek(state.revision % 2 * _SLOT_SIZE)
        file.write(frame(msgspec.msgpack.encode(state)))


def load_state(folder: Path) -> State:
    payloads = scan((folder / STATE_FILE).read_bytes()).payloads
    states = [msgspec.msgpack.decode(payload, type=State) for payload in payloads]
    return max(states, key=lambda state: state.revision, default=State())


def load_writer(folder: Path) -> tuple[WriterInfo, State, Status]:
    info = msgspec.json.decode((folder / INFO_FILE).read_bytes(), type=WriterInfo)
    # Before the state is read, or a writer that ends well in between would seem lost.
    exited = info.process.machine == _machine() and not _still_runs(info.process)
    state = load_state(folder)
    if state.ending:
        return info, state, state.ending
    beating = time.time() - max(state.time, info.started) < LOST_AFTER_S
    # A process that is stopped, or holds the GIL, has no heartbeat. Neither has a copy of its run.
    in_sight = info.process.machine == _machine() and info.folder == _location(folder)
    return info, state, "running" if not exited and (beating or in_sight) else "lost"


def describe_writer(folder: Path) -> tuple[str, Process]:
    """The ``folder`` and ``process`` of this process's :class:`WriterInfo`."""
    started = _seconds_after_boot(psutil.Process())
    return _location(folder), Process(socket.gethostname(), _machine(), os.getpid(), started)


def _location(folder: Path) -> str:
    return folder.resolve().as_uri()


@cache
def _machine() -> str:
    """Processes that agree on this see the same process ids. Containers may share a host name."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # Linux only.
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text().strip()]
        parts += [os.readlink("/proc/self/ns/pid")]
    return " ".join(parts)


def _still_runs(process: Process) -> bool:
    try:
        found = psutil.Process(process.pid)
        same = abs(_seconds_after_boot(found) - process.seconds_after_boot) < 2
        return same and found.status() != psutil.STATUS_ZOMBIE
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False


def _seconds_after_boot(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()
