"""Ask collectors and buffers, which may be Ray actors, without letting them hold up the step."""

from collections.abc import Callable
from typing import Any

from torchrl_obs.relay.patience import TimedReads
from torchrl_obs.relay.ray_mailbox import ray_is_up

READ_LIMIT_S = 2.0
SCAN_LIMIT_S = 10.0


class ActorReads:
    def __init__(self) -> None:
        self._reads: dict[tuple[str, int], TimedReads] = {}

    def policy_version(self, collector: Any) -> Any:
        return self._read("version", collector, lambda: collector.policy_version)

    def stats(self, buffer: Any) -> Any:
        return self._read("stats", buffer, buffer.stats)

    def contents(self, buffer: Any) -> Any:
        return self._read("scan", buffer, lambda: buffer[:])

    def _read(self, what: str, source: Any, read: Callable[[], Any]) -> Any:
        # Whether a user's object calls an actor cannot be seen, but without Ray none does.
        if not ray_is_up():
            return read()
        if (key := (what, id(source))) not in self._reads:
            is_scan = what == "scan"
            limit_s = SCAN_LIMIT_S if is_scan else READ_LIMIT_S
            self._reads[key] = TimedReads(limit_s, slow_is_normal=is_scan)
        return self._reads[key](read)
