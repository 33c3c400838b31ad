"""Replace what a run logged past its checkpoint, and keep what it logged at it."""

import struct
from collections.abc import Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

_RECORD_HEADER = struct.Struct("<QI")
_CHECKSUM_SIZE = 4
_EVENT_START = 32


def purge_events(step: int) -> list[Event]:
    """Events that make TensorBoard forget everything from ``step`` on."""
    # Its server takes the first START that it sees for the beginning of the run.
    return [Event(step=step, session_log=SessionLog(status=SessionLog.START)) for _ in range(2)]


def values_at(folder: str, step: int) -> dict[str, Summary.Value]:
    """The latest value of each tag at ``step``, in the event files of ``folder``."""
    step_field = Event(step=step).SerializeToString()
    values: dict[str, Summary.Value] = {}
    for path in sorted(Path(folder).glob("*tfevents*")):
        for record in _records(path):
            # Parsing only these is quicker. Every purge is that short.
            if len(record) <= _EVENT_START or step_field in record[:_EVENT_START]:
                event = Event.FromString(record)
                if event.session_log.status == SessionLog.START and event.step <= step:
                    values.clear()
                elif event.step == step:
                    values.update({value.tag: value for value in event.summary.value})
    return values


def _records(path: Path) -> Iterator[bytes]:
    # TensorBoard's own reader checksums in Python, which takes minutes on a long run.
    size = path.stat().st_size
    with path.open("rb") as file:
        while len(header := file.read(_RECORD_HEADER.size)) == _RECORD_HEADER.size:
            length, _ = _RECORD_HEADER.unpack(header)
            if file.tell() + length + _CHECKSUM_SIZE > size:  # Torn by the crash.
                return
            yield file.read(length + _CHECKSUM_SIZE)[:length]
