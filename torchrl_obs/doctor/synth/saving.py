"""Write a made-up run with the times that it would have taken, which a ``Recorder`` cannot."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from torchrl_obs.doctor.synth.course import Course
from torchrl_obs.doctor.synth.records import Playback
from torchrl_obs.recording import layout
from torchrl_obs.recording.journal import Journal
from torchrl_obs.recording.seal import seal
from torchrl_obs.recording.state import State, save_state
from torchrl_obs.run.importing import new_recording
from torchrl_obs.run.synthetic import SYNTHETIC

_STEPS_AT_ONCE = 2000
_STREAMS: tuple[layout.Stream, ...] = ("metrics", "samples", "events", "phases")


def save(course: Course, run_dir: Path, track: Callable[[Sequence[Any]], Iterable[Any]]) -> None:
    """The recording appears whole or not at all."""
    with new_recording(run_dir) as draft:
        layout.create(draft)
        _write(course, draft, track)


def _write(
    course: Course, recording: Path, track: Callable[[Sequence[Any]], Iterable[Any]]
) -> None:
    playback = Playback(course)
    folders = [recording / layout.main_folder(1)]
    folders += [recording / f"{layout.JOINED_PREFIX}{n}" for n in range(1, len(course.rank_pace))]
    with ExitStack() as stack:
        journals = [_journals(folder, stack) for folder in folders]
        for start in track(range(0, course.n_steps, _STEPS_AT_ONCE)):
            for rank, stream, frames, names in playback.play(slice(start, start + _STEPS_AT_ONCE)):
                if frames:
                    journals[rank][stream].append(frames, names)

    for rank, folder in enumerate(folders):
        state = State(
            ending="finished",
            first_step=1,
            last_step=course.n_steps,
            rewards={} if rank else {"rollout/reward_mean": playback.reward},
            ends={stream: journal.end for stream, journal in journals[rank].items() if journal.end},
        )
        save_state(folder, state)
        info = layout.WriterInfo(
            id=uuid.uuid4().hex,
            attempt=1,
            rank=rank,
            started=playback.started,
            folder="",
            process=layout.Process("", "", 0, 0.0),
            algorithm=SYNTHETIC,
            total_steps=course.n_steps,
            config={} if rank else course.config,
        )
        layout.save_info(folder, info)


def _journals(folder: Path, stack: ExitStack) -> dict[layout.Stream, Journal]:
    folder.mkdir()
    return {s: stack.enter_context(closing(Journal(s, lambda: folder, seal))) for s in _STREAMS}
