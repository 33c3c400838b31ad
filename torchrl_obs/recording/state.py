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
from torchrl_obs.recording.layout import STATE_FILE, Process, Stream, WriterInfo

Ending = Literal["finished", "failed", "cancelled", "halted"]
Status = Literal["running", "lost"] | Ending

HEARTBEAT_S = 5.0
LOST_AFTER_S = 120.0
MAX_ERROR_CHARACTERS = 1800
# A row of metrics starts with the id of its names, its step and its wall time.
ROW_START = struct.Struct("<8sqd")

# The file has two slots that are overwritten one after the other: one is always whole, and a full
# disk has room for both.
_SLOT_SIZE = 8192


class State(msgspec.Struct):
    """What changes about a writer.

    Attributes:
        ends: For each stream, the number of its last segment and the bytes written to it.
    """

    revision: int = 0
    time: float = 0.0
    ending: Ending | None = None
    error: str | None = None
    first_step: int | None = None
    last_step: int | None = None
    rewards: dict[str, float] = {}
    ends: dict[Stream, tuple[int, int]] = {}


def save_state(folder: Path, state: State) -> None:
    state.revision += 1
    state.time = time.time()
    descriptor = os.open(folder / STATE_FILE, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        for offset in (0, _SLOT_SIZE):
            slot = frame(msgspec.msgpack.encode(state)).ljust(_SLOT_SIZE, b"\0")
            os.pwrite(descriptor, slot, offset)
    finally:
        os.close(descriptor)


def load_state(folder: Path) -> State | None:
    """``None`` if the file is missing, or both slots are damaged."""
    for _ in range(2):  # One read can overlap the writing of both slots.
        with suppress(OSError):
            if payloads := scan((folder / STATE_FILE).read_bytes()).payloads:
                states = [msgspec.msgpack.decode(payload, type=State) for payload in payloads]
                return max(states, key=lambda state: state.revision)
    return None


def load_status(folder: Path, info: WriterInfo) -> tuple[State | None, Status]:
    # Before the state is read, or a writer that ends well in between would seem lost.
    exited = is_here(info) and not _still_runs(info.process)
    state = load_state(folder)
    if state is None:  # A writer that runs mends the file at its next beat.
        return None, "lost"
    if state.ending:
        return state, state.ending
    beating = time.time() - state.time < LOST_AFTER_S
    # A process that is stopped, or holds the GIL, has no heartbeat. Neither has a copy of its run.
    in_sight = is_here(info) and info.folder == location(folder)
    return state, "running" if not exited and (beating or in_sight) else "lost"


def is_here(info: WriterInfo) -> bool:
    """Whether this process can see if that writer's process runs."""
    return info.process.machine == _machine()


def this_process() -> Process:
    started = _seconds_after_boot(psutil.Process())
    return Process(socket.gethostname(), _machine(), os.getpid(), started)


def location(folder: Path) -> str:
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
