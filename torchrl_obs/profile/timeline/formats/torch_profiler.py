"""Traces that ``torch.profiler`` exports, plain or gzipped."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from torchrl_obs.profile.events import Trace
from torchrl_obs.profile.identity import is_torch_trace, torch_identity
from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.profile.registry import check, parser
from torchrl_obs.profile.timeline.activity import COMMUNICATION_KERNEL, Activity, measure
from torchrl_obs.profile.timeline.capture import Capture
from torchrl_obs.profile.timeline.columns import Collector, Columns, nanoseconds
from torchrl_obs.profile.timeline.formats.chrome import kind_of, missing_fields, with_steps_as_one
from torchrl_obs.profile.timeline.operators import CallTree

FORMAT = "Torch Profiler"
_COMMUNICATION_OPERATORS = ("c10d::", "_c10d_functional::", "record_param_comms")


class _Args(msgspec.Struct, gc=False):
    correlation: int = -1


class _Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: _Args | None = None


@parser("timeline", FORMAT, is_torch_trace)
def parse(path: Path) -> list[Capture]:
    trace = Trace(path)
    events, correlation, process = _read(trace)
    role, rank = torch_identity(path, trace.header)
    capture = Capture(role, rank, [(int(events.start.min()), int(events.end.max()))], process)
    capture.origin = _base_time(trace)
    tree = CallTree(events, kind_of)
    capture.operators = tree.operators()
    annotations = events.spans.take(tree.of_kind("annotation"))
    if (kernels := tree.of_kind("kernel")).any():
        is_transfer = kernels & events.where(lambda label: COMMUNICATION_KERNEL.search(label.name))
        on_host = events.where(lambda label: label.name.startswith("gloo:") and kind_of(label))
        computing = kernels & ~is_transfer
        activity = Activity(
            events.spans.take(computing).coverage(),
            events.spans.take(is_transfer | on_host).coverage(),
        )
        caught_up = _caught_up(events, correlation, tree.of_kind("runtime"), computing)
        measure(capture, activity, annotations, caught_up)
    else:
        measure(capture, _host_activity(events, tree), annotations)
    return [capture]


@check(FORMAT, is_torch_trace)
def check_trace(path: Path) -> Iterator[str]:
    trace = Trace(path)
    yield from missing_fields(trace)
    info = trace.header.get("distributedInfo")
    if isinstance(info, dict):
        if missing := [key for key in ("rank", "world_size", "backend") if key not in info]:
            yield f"distributedInfo has no {' and no '.join(missing)}."
    elif info is not None:
        yield "distributedInfo is not an object."
    parse(path)


def _base_time(trace: Trace) -> int:
    """The nanoseconds that ``ts`` counts from. Older traces count from the epoch."""
    try:
        return int(trace.header.get("baseTimeNanoseconds") or 0)
    except (TypeError, ValueError):
        raise ProfileError("Its baseTimeNanoseconds is not a whole number.") from None


def _read(trace: Trace) -> tuple[Columns, np.ndarray, int | str]:
    collector, correlations, first = Collector(), [], None
    for batch in trace.batches(_Event):
        first = first or next(iter(batch), None)
        timed = [
            event
            for event in batch
            if event.dur is not None and event.ts is not None and event.dur >= 0 and event.ts >= 0
        ]
        start = np.array([event.ts for event in timed], float)
        duration = np.array([event.dur for event in timed], float)
        collector.add(timed, nanoseconds(start), nanoseconds(duration))
        ids = [event.args.correlation if event.args else -1 for event in timed]
        correlations.append(np.array(ids, np.int64))
    events = collector.columns(_base_time(trace))
    if not (first and events.labels):
        raise ProfileError("It has no event with both ts and dur.")
    events.labels = with_steps_as_one(events.labels)
    return events, np.concatenate(correlations), "" if first.pid is None else first.pid


def _host_activity(events: Columns, tree: CallTree) -> Activity:
    calls = events.where(lambda label: label.name.startswith(_COMMUNICATION_OPERATORS))
    communicating = tree.of_kind("collective") | calls
    communication = events.spans.take(communicating).coverage()
    operators = tree.of_kind("operator") & ~communicating
    # An operator that starts a collective, as a backward function may, also waits for it.
    may_wait = operators & tree.callers(calls)
    compute = events.spans.take(operators & ~may_wait).coverage()
    compute |= events.spans.take(may_wait).coverage() - communication
    return Activity(compute, communication)


def _caught_up(
    events: Columns, correlation: np.ndarray, launches: np.ndarray, kernels: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """A kernel runs after the call that launched it, and shares its correlation id."""
    launch, kernel = (np.flatnonzero(kind & (correlation >= 0)) for kind in (launches, kernels))
    launch = launch[np.argsort(correlation[launch], kind="stable")]
    kernel = kernel[np.isin(correlation[kernel], correlation[launch])]
    launched = events.start[launch[np.searchsorted(correlation[launch], correlation[kernel])]]
    order = np.argsort(launched, kind="stable")
    launched, done = launched[order], np.maximum.accumulate(np.append(0, events.end[kernel[order]]))
    return lambda times: np.maximum(times, done[np.searchsorted(launched, times)])
