"""Summary events, as ``profile timeline --json`` and RL-Insight write them."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from torchrl_obs.profile.events import Trace
from torchrl_obs.profile.files import head
from torchrl_obs.profile.identity import as_rank
from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.profile.registry import check, parser
from torchrl_obs.profile.timeline.capture import Capture
from torchrl_obs.profile.timeline.columns import check_times

FORMAT = "summary events"
_FIRST_ROW = re.compile(rb'\s*\[\s*\{[^}]*"(start|end)_time_ms"')


class _Row(msgspec.Struct, gc=False):
    name: str
    role: str
    rank_id: int
    start_time_ms: float
    end_time_ms: float
    tid: int | str | None = None


def is_summary(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    start = head(path, 4096)
    # The rows of `profile memory` have a start too.
    is_ours = _FIRST_ROW.match(start) and b'"size_kb"' not in start
    return bool(is_ours) or path.name.startswith("summary_event")


@parser("timeline", FORMAT, is_summary, fallback=True)
def parse(path: Path) -> list[Capture]:
    captures: dict[tuple[str, str, int, int | str | None], Capture] = {}
    for batch in Trace(path).batches(_Row):
        for row in batch:
            if not row.start_time_ms <= row.end_time_ms:
                raise ProfileError(f"An event of {row.role!r:.80} ends before it starts.")
            check_times(row.start_time_ms * 1e6, row.end_time_ms * 1e6)
            if (key := (row.role, row.name, row.rank_id, row.tid)) not in captures:
                rank = as_rank(row.rank_id)
                captures[key] = Capture(row.role, rank, [], row.tid or 0, name=row.name)
            captures[key].intervals.append((_ns(row.start_time_ms), _ns(row.end_time_ms)))
    if not captures:
        raise ProfileError("It has no event.")
    return list(captures.values())


@check(FORMAT, is_summary)
def check_summary(path: Path) -> Iterator[str]:
    parse(path)
    yield from ()


def _ns(milliseconds: float) -> int:
    return int(milliseconds) * 10**6 + round(milliseconds % 1 * 1e6)
