"""What Torch Profiler's and Ascend's traces have in common."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from torchrl_obs.profile.events import Trace
from torchrl_obs.profile.timeline.columns import Label

_KINDS = {
    "cpu_op": "operator",
    "user_annotation": "annotation",
    "mstx": "annotation",
    "python_function": "python",
    "kernel": "kernel",
    "gpu_memcpy": "kernel",
    "gpu_memset": "kernel",
    **{
        f"{device}_{layer}": "runtime"
        for device in ("cuda", "xpu", "privateuse1")
        for layer in ("runtime", "driver")
    },
}
_BACKENDS = ("gloo:", "nccl:", "xccl:", "hccl:", "ucc:", "mpi:")
# Bookkeeping that `key_averages()` leaves out.
_HIDDEN = {
    "aten::_version",
    "aten::is_leaf",
    "aten::output_nr",
    "profiler::_record_function_enter",
    "profiler::_record_function_enter_new",
    "profiler::_record_function_exit",
}


class _Fields(msgspec.Struct, gc=False):
    ph: Any = None
    name: Any = None
    pid: Any = None
    tid: Any = None
    ts: float | None = None
    dur: float | None = None


def kind_of(label: Label) -> str | None:
    kind = None if label.name in _HIDDEN else _KINDS.get(label.cat)
    is_collective = kind in ("operator", "annotation") and label.name.startswith(_BACKENDS)
    return "collective" if is_collective else kind


def with_steps_as_one(labels: list[Label]) -> list[Label]:
    return [
        label._replace(name="ProfilerStep*") if label.name.startswith("ProfilerStep#") else label
        for label in labels
    ]


def missing_fields(trace: Trace) -> Iterator[str]:
    """A sentence for each field that events lack."""
    lacking: Counter[str] = Counter()
    total = 0
    for batch in trace.batches(_Fields):
        total += len(batch)
        for field in ("ph", "name", "pid", "tid"):
            lacking[field] += sum(getattr(event, field) is None for event in batch)
        lacking["ts"] += sum(event.ts is None and event.ph != "M" for event in batch)
        lacking["dur"] += sum(event.dur is None and event.ph == "X" for event in batch)
    for field, number in (+lacking).items():
        yield f"{field} is missing from {number} of its {total} events."
