"""Find the slowest rank of each stage.

Under collectives all ranks leave a stage together, because the fast ones wait. So ranks are
compared by their time less that waiting.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import numpy as np

from torchrl_obs.profile.timeline.capture import Capture
from torchrl_obs.profile.timeline.rows import Stage

# A rank stands out if it lags by this share of the stage, and by more than timers jitter.
MIN_LAG_SHARE = 0.1
MIN_LAG_MS = 1.0

_Times = list[tuple[float, float]]


def slowest_ranks(captures: Iterable[Capture]) -> list[Stage]:
    """Roles in the order given, each followed by its annotations from the longest down."""
    roles: defaultdict[str, defaultdict[str | None, defaultdict[int, _Times]]]
    roles = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for capture in captures:
        stages = roles[capture.role]
        duration = sum(end - start for start, end in capture.intervals)
        stages[None][capture.rank].append((duration, capture.usage.waiting if capture.usage else 0))
        for name, time in capture.stages.items():
            stages[name][capture.rank].append((time.duration, time.waiting))
    rows = []
    for role, stages in roles.items():
        whole, *annotations = (
            _compare(role, role if name is None else name, ranks) for name, ranks in stages.items()
        )
        rows += [whole, *sorted(annotations, key=lambda stage: -stage.duration_ms)]
    return rows


def _compare(role: str, stage: str, ranks: dict[int, _Times]) -> Stage:
    # Means, so that a rank does not look fast because one of its files is missing.
    means = [[sum(part) / len(own) for part in zip(*own, strict=True)] for own in ranks.values()]
    duration, waiting = np.array(means).T / 1e6
    busy, longest, numbers = duration - waiting, float(duration.max()), list(ranks)
    slowest = int(busy.argmax())
    if len(ranks) == 1:
        return Stage(role, stage, 1, longest, numbers[0], float(busy[0]), None, None, None, None)

    cause: Literal["busy", "late"] | None = None
    least = max(MIN_LAG_SHARE * longest, MIN_LAG_MS)
    lag = busy[slowest] - _median_of_others(busy, slowest)
    last_to_arrive = int(waiting.argmin())
    lateness = _median_of_others(waiting, last_to_arrive) - waiting[last_to_arrive]
    if lag >= least:
        cause = "busy"
    elif lateness >= least:
        cause, slowest, lag = "late", last_to_arrive, lateness
    others = _median_of_others(busy, slowest), _median_of_others(waiting, slowest)
    own = numbers[slowest], float(busy[slowest])
    return Stage(role, stage, len(ranks), longest, *own, *others, cause, float(lag))


def _median_of_others(values: np.ndarray, place: int) -> float:
    others = np.sort(np.delete(values, place))  # np.median would import masked arrays.
    return float(others[len(others) // 2] + others[(len(others) - 1) // 2]) / 2
