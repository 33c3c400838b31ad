"""The segments of a run that have been opened, and how much of them stays in memory."""

from collections import deque
from pathlib import Path
from typing import Any

from torchrl_obs.recording.layout import Stream, segment_name, segment_paths
from torchrl_obs.run.attempts import WriterFiles
from torchrl_obs.run.problems import Problems
from torchrl_obs.run.storage.metric_segment import MetricSegment
from torchrl_obs.run.storage.record_segment import InUse, RecordSegment
from torchrl_obs.run.storage.segments import Room, Segment

# What does not fit is read again when it is asked for again.
SERIES_BYTES = 40 << 20
JOURNAL_BYTES = 16 << 20
_JOURNALS_IN_USE = 2


class Shelf:
    """One thread at a time may use it."""

    def __init__(self, problems: Problems) -> None:
        self._problems, self._report = problems, problems.report
        self._series_room, self._journal_room = Room(SERIES_BYTES), Room(JOURNAL_BYTES)
        self._in_use: InUse = deque(maxlen=_JOURNALS_IN_USE)
        self._segments: dict[tuple[str, str], Segment] = {}
        self._sound: dict[tuple[str, Stream], tuple[WriterFiles, list[Segment]]] = {}

    def segments(self, writer: WriterFiles, stream: Stream) -> list[Any]:
        """Oldest first, with what has been written by now."""
        if writer.segments:
            return [writer.segments[stream]]
        key, reports = (writer.info.id, stream), self._problems.times_met
        # A writer stays the same object only if it has ended, and its folder has not changed.
        if key in self._sound and self._sound[key][0] is writer:
            return self._sound[key][1]
        segments = self._refreshed(writer, stream)
        if self._problems.times_met == reports and writer.state.ending:
            self._sound[key] = writer, segments
        return segments

    def _refreshed(self, writer: WriterFiles, stream: Stream) -> list[Segment]:
        paths = segment_paths(writer.folder, stream)
        running = writer.status == "running"
        # Another host may show the state of a running writer before its records.
        last, written = (-1, 0) if running else writer.state.ends.get(stream, (-1, 0))
        if len(paths) <= last or (paths and paths[-1].name != segment_name(stream, len(paths) - 1)):
            self._report(f"Some files of {stream} are missing from {writer.folder}.")
        segments = []
        for path in paths:
            key = writer.info.id, path.name
            if key not in self._segments:
                self._segments[key] = self._open(path, stream)
            self._segments[key].refresh(
                may_grow=running and path is paths[-1],
                written=written if path.name == segment_name(stream, last) else 0,
            )
            segments.append(self._segments[key])
        return segments

    def _open(self, path: Path, stream: Stream) -> Segment:
        if stream == "metrics":
            return MetricSegment(path, self._report, self._series_room)
        return RecordSegment(path, self._report, self._journal_room, stream, self._in_use)
