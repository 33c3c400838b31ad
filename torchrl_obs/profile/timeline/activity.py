"""Split a capture's time into compute, communication and idle, in all and for each stage."""

import re
from collections.abc import Callable

import numpy as np

from torchrl_obs.profile.timeline.capture import Capture, StageTime, Usage
from torchrl_obs.profile.timeline.intervals import Coverage, Spans

WAITING = "waiting in communication"
MAX_SPANS = 2000
MAX_STAGES = 200

# NCCL and its ports, the all-reduce of vLLM and SGLang, and DeepEP.
COMMUNICATION_KERNEL = re.compile(r"[nr]ccl|cross_device_reduce|deep_ep::")


class Activity:
    """When a process computed and communicated. A format that says more can pass it.

    Attributes:
        waiting: Communication with no compute beside it.
        idle: By default all other time.
    """

    def __init__(
        self,
        compute: Coverage,
        communication: Coverage,
        waiting: Coverage | None = None,
        idle: Coverage | None = None,
    ) -> None:
        self.compute, self.communication, self.idle = compute, communication, idle
        self.waiting = waiting or communication - compute

    def usage(self, window: Coverage) -> Usage | None:
        compute, waiting = self.compute.length_in(window), self.waiting.length_in(window)
        idle = self.idle.length_in(window) if self.idle else window.length - compute - waiting
        if not (self.idle or self.compute.length or self.communication.length):
            return None  # Nothing was recorded, which does not show that nothing was done.
        return Usage(compute, self.communication.length_in(window), waiting, idle)


def measure(
    capture: Capture,
    activity: Activity,
    annotations: Spans,
    caught_up: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> None:
    """Fill in the usage, the stages and the spans of ``capture``.

    Args:
        caught_up: For times on the host, when the device had done the work launched until then.
    """
    window = Coverage(*zip(*capture.intervals, strict=True))
    capture.usage = activity.usage(window)
    start, end = caught_up(annotations.start), caught_up(annotations.end)
    lengths = np.bincount(annotations.name, end - start)
    used = np.flatnonzero(np.bincount(annotations.name))
    for name in used[np.argsort(-lengths[used], kind="stable")][:MAX_STAGES]:
        calls = annotations.name == name
        stage = Coverage(start[calls], end[calls])  # So that recursion counts once.
        capture.stages[annotations.names[name]] = StageTime(
            int(calls.sum()), stage.length, activity.waiting.length_in(stage)
        )
    spans = _with_waits(annotations, activity.waiting, window)
    capture.spans, capture.span_count = _compact(spans.longest(MAX_SPANS)), len(spans.name)


def _with_waits(annotations: Spans, waiting: Coverage, window: Coverage) -> Spans:
    first = np.searchsorted(waiting.end, window.start[0], "right")
    near = slice(first, np.searchsorted(waiting.start, window.end[-1]))
    waits = Coverage(waiting.start[near], waiting.end[near])
    waits -= waits - window
    name = np.zeros(len(waits.start), np.int32)
    return annotations.followed_by(Spans([WAITING], name, waits.start, waits.end))


def _compact(spans: Spans) -> Spans:
    used, name = np.unique(spans.name, return_inverse=True)
    names = [spans.names[place] for place in used]
    return Spans(names, name.astype(np.int32), spans.start, spans.end)
