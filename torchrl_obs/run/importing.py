"""Make a recording of a foreign log."""

import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from torchrl_obs.importers.log import Points
from torchrl_obs.recording import layout
from torchrl_obs.recording.frames import frame
from torchrl_obs.recording.journal import Journal
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.recording.metric_frames import RowLayout
from torchrl_obs.recording.seal import seal
from torchrl_obs.recording.state import save_state
from torchrl_obs.run.attempts import WriterFiles
from torchrl_obs.run.export.destination import make_folder, needing_room
from torchrl_obs.run.run import Run
from torchrl_obs.text import printable

_VALUES_AT_ONCE = 1 << 16


def check_free(run_dir: Path) -> None:
    if os.path.lexists(run_dir / layout.FOLDER):
        raise RecordingError(f"{run_dir} holds a recording already. Name another folder.")


@contextmanager
def new_recording(run_dir: Path) -> Iterator[Path]:
    """Where to write a recording, which appears in ``run_dir`` whole or not at all."""
    make_folder(run_dir)
    draft = layout.draft_beside(run_dir / layout.FOLDER)
    try:
        yield draft
        check_free(run_dir)
        draft.rename(run_dir / layout.FOLDER)  # It fails if another has got there first.
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def save_as_recording(
    run: Run, run_dir: Path, track: Callable[[Sequence[Any]], Iterable[Any]] = iter
) -> None:
    """The attempts in view, with their own times. The recording appears whole or not at all."""
    if run.format is None and run.attempt is not None:
        raise RecordingError(f"{run.path} is a recording, which is copied only whole.")
    check_free(run_dir)
    with new_recording(run_dir) as draft, needing_room(run_dir):
        if run.format is None:
            _copy(run.path / layout.FOLDER, draft)
            run.attempts()  # Raises if the run is being deleted, and so was copied in part.
        else:
            layout.create(draft)
            for number, attempt in enumerate(track(run.attempts()), 1):
                _save_attempt(run, attempt.lead, draft / layout.main_folder(number), number)


def _copy(folder: Path, to: Path) -> None:
    """Unlike ``copytree`` it stops at the first error, and copies no read-only mode."""
    to.mkdir()
    # The state goes first, or that of a live run would promise records that the copy lacks.
    for name in sorted(os.listdir(folder), key=lambda name: name != layout.STATE_FILE):
        if not name.startswith("."):
            (_copy if (folder / name).is_dir() else shutil.copyfile)(folder / name, to / name)


def _save_attempt(run: Run, writer: WriterFiles, folder: Path, number: int) -> None:
    folder.mkdir()
    state = msgspec.structs.replace(writer.state, ends={})
    for stream, segment in writer.segments.items():
        journal = Journal(stream, lambda: folder, seal)
        try:
            if stream == "metrics":
                for frames, names in _metric_frames(segment.points):
                    journal.append(frames, names)
            else:
                for frames in _record_frames(segment.tables):
                    journal.append(frames)
        finally:
            journal.close()
        if journal.end:
            state.ends[stream] = journal.end
    save_state(folder, state)
    about = writer.info.environment["log"] | {"source": printable(str(run.location))}
    about["updated"] = writer.state.time
    changes = {"id": uuid.uuid4().hex, "attempt": number, "environment": {"log": about}}
    layout.save_info(folder, msgspec.structs.replace(writer.info, **changes))


def _metric_frames(metrics: dict[str, Points]) -> Iterator[tuple[bytes, bytes]]:
    """Metrics with the same steps and times share their rows, as when they were logged."""
    together = defaultdict(list)
    for name, points in metrics.items():
        together[points.steps.tobytes(), points.times.tobytes()].append(name)
    for names in together.values():
        rows, (steps, _, times) = RowLayout(tuple(names)), metrics[names[0]]
        columns = [steps, times, *(metrics[name].values for name in names)]
        at_once = 1 + _VALUES_AT_ONCE // len(columns)
        for start in range(0, len(steps), at_once):
            piece = zip(*(c[start : start + at_once].tolist() for c in columns), strict=True)
            yield b"".join(frame(rows.pack(rows.id, *row)) for row in piece), rows.declaration


def _record_frames(tables: list[Any]) -> Iterator[bytes]:
    for table in tables:
        for batch in table.to_batches(max_chunksize=256):
            rows = batch.to_pylist(maps_as_pydicts="strict")
            yield b"".join(frame(msgspec.msgpack.encode(list(row.values()))) for row in rows)
