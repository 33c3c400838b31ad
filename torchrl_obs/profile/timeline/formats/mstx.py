"""Ascend captures, once ``torch_npu`` has analysed them."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from torchrl_obs.profile.events import Trace
from torchrl_obs.profile.identity import (
    ASCEND_OUTPUT,
    ascend_capture,
    ascend_identity,
    ascend_info,
    read_object,
)
from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.profile.registry import check, parser
from torchrl_obs.profile.timeline.activity import Activity, measure
from torchrl_obs.profile.timeline.capture import Capture
from torchrl_obs.profile.timeline.columns import Collector, Columns, Label, check_times
from torchrl_obs.profile.timeline.formats.chrome import kind_of, missing_fields, with_steps_as_one
from torchrl_obs.profile.timeline.intervals import Coverage
from torchrl_obs.profile.timeline.operators import CallTree

FORMAT = "MSTX"
_TRACE = Path(ASCEND_OUTPUT, "trace_view.json")
_INFO_KEYS = ("config", "start_info", "end_info", "torch_npu_version", "cann_version", "rank_id")
_NO_ARGS = " without args"  # Added to the category.


class _Args(msgspec.Struct, gc=False):
    name: Any = None


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    # Microseconds since the epoch, with more digits than a float holds.
    ts: Decimal | None = None
    dur: float | None = None
    args: _Args | str | None = None


def is_mstx(path: Path) -> bool:
    """A capture's trace, or the info file of one that has none, so that it is not passed over."""
    if path.name == _TRACE.name:
        return ascend_capture(path) == path.parent.parent
    is_info = path.match("*_ascend_pt/profiler_info*.json")
    return is_info and not (path.parent / _TRACE).exists()


@parser("timeline", FORMAT, is_mstx)
def parse(path: Path) -> list[Capture]:
    role, rank = ascend_identity(_folder(path))
    events, processes = _read(path)
    if (pid := processes.get("Overlap Analysis")) is None:
        raise ProfileError("It has no Overlap Analysis. Capture at level 0 or above.")
    analysed = events.where(lambda label: label.pid == pid and not label.cat.endswith(_NO_ARGS))
    if not analysed.any():
        raise ProfileError("Its Overlap Analysis has no event with args, ts and dur.")
    interval = int(events.start[analysed].min()), int(events.end[analysed].max())
    capture = Capture(role, rank, [interval], pid, earliest=int(events.start.min()))

    def covered(name: str) -> Coverage | None:
        found = analysed & events.where(lambda label: label.name == name)
        return events.spans.take(found).coverage() if found.any() else None

    def kind(label: Label) -> str | None:
        on_device = label.pid == processes.get("Ascend Hardware", ())
        return (
            "kernel" if on_device else kind_of(label._replace(cat=label.cat.removesuffix(_NO_ARGS)))
        )

    tree = CallTree(events, kind)
    capture.operators = tree.operators()
    activity = Activity(
        covered("Computing") or Coverage(),
        covered("Communication") or Coverage(),
        waiting=covered("Communication(Not Overlapped)"),
        idle=covered("Free"),
    )
    measure(capture, activity, events.spans.take(tree.of_kind("annotation")))
    return [capture]


@check(FORMAT, is_mstx)
def check_capture(path: Path) -> Iterator[str]:
    folder = _folder(path)
    yield from missing_fields(Trace(path))
    # One that is there for its memory needs only a rank.
    if (folder / ASCEND_OUTPUT / "operator_memory.csv").exists():
        return
    info, _ = ascend_info(folder)
    members = read_object(info)
    if missing := [key for key in _INFO_KEYS if key not in members]:
        yield f"{info.name} has no {', '.join(missing)}."
    parse(path)


def _folder(path: Path) -> Path:
    if path.name != _TRACE.name:
        raise ProfileError(f"Its capture has no {_TRACE}. Run `torchrl-obs profile preprocess`.")
    return path.parent.parent


def _read(path: Path) -> tuple[Columns, dict[str, int | str | None]]:
    """The intervals, and the first pid of each process name."""
    collector = Collector()
    processes: dict[str, int | str | None] = {}
    for batch in Trace(path).batches(_Event):
        timed, times = [], []
        for event in batch:
            if event.ph == "M" and isinstance(event.args, _Args):
                processes.setdefault(str(event.args.name), event.pid)
            elif event.ph == "X" and (interval := _interval(event)):
                if not isinstance(event.args, _Args):
                    event.cat += _NO_ARGS
                timed.append(event)
                times.append(interval)
        collector.add(timed, *np.array(times, np.int64).reshape(-1, 2).T.copy())
    events = collector.columns()
    events.labels = with_steps_as_one(events.labels)
    return events, processes


def _interval(event: _Event) -> tuple[int, int] | None:
    """Its start and duration in nanoseconds."""
    if event.ts is None or event.dur is None or not (float(event.ts) >= 0 and event.dur >= 0):
        return None
    check_times(0, (float(event.ts) + event.dur) * 1000)
    return int(event.ts * 1000), round(event.dur * 1000)
