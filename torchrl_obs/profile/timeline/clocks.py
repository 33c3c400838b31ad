"""Put captures on one axis of time, as far as their clocks allow."""

from collections import defaultdict
from typing import NamedTuple

from torchrl_obs.profile.timeline.capture import Capture

# The year 2001. A clock that counts from a host's start does not get so far.
_EPOCH_FROM_NS = 10**18
_OTHER_HOST_GAP_NS = 60 * 10**9


class Clock(NamedTuple):
    """
    Attributes:
        zeros: For each capture, the time on its own clock that is drawn at 0.
        epoch_ns: What 0 is in Unix time, if any capture tells.
        caveat: Why lanes may not line up, or nothing.
    """

    zeros: list[int]
    epoch_ns: int | None
    caveat: str


def common_clock(captures: list[Capture]) -> Clock:
    starts = [capture.start for capture in captures]
    epoch = min((start for start in starts if start >= _EPOCH_FROM_NS), default=None)
    local = _local_zeros([capture for capture in captures if capture.start < _EPOCH_FROM_NS])
    zeros = [
        epoch if epoch and start >= _EPOCH_FROM_NS else local[capture.rank]
        for capture, start in zip(captures, starts, strict=True)
    ]
    caveat = ""
    if (clocks := len(set(local.values())) + bool(epoch)) > 1:
        caveat = (
            f"The files count time on {clocks} clocks that cannot be compared, so each starts at "
            "0. Durations are right, but lanes may not line up."
        )
    elif len(local) > 1:
        caveat = (
            "The files count time on their host's own clock. Durations are right, but only ranks "
            "of one host line up."
        )
    return Clock(zeros, epoch, caveat)


def _local_zeros(captures: list[Capture]) -> dict[int, int]:
    """By rank. Ranks of a job run at the same time, so those far apart are on different clocks."""
    times: defaultdict[int, list[int]] = defaultdict(list)
    for capture in captures:
        times[capture.rank] += capture.start, capture.end
    zeros, zero, reach = {}, 0, -_OTHER_HOST_GAP_NS - 1
    for start, end, rank in sorted((min(own), max(own), rank) for rank, own in times.items()):
        if start > reach + _OTHER_HOST_GAP_NS:
            zero = start
        zeros[rank], reach = zero, max(reach, end)
    return zeros
