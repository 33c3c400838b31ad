"""The logger's end of its handles."""

import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable

from torchrl_obs.guard import Guard
from torchrl_obs.logger.publisher import Publisher
from torchrl_obs.logger.remote.inbox import Inbox
from torchrl_obs.logger.reports import Report
from torchrl_obs.logger.steps import Steps
from torchrl_obs.logger.tensors import Metrics
from torchrl_obs.relay.ray_mailbox import NoRay, RayMailbox, ray_is_up

# At close, letters that are under way get this long to arrive after the last, up to the limit.
_QUIET_S = 0.5
_CLOSE_LIMIT_S = 20.0
_RETRY_S = 1.0

_by_address: "weakref.WeakValueDictionary[str, Actors]" = weakref.WeakValueDictionary()


class Actors:
    """Collects what handles send, on a thread that starts when one is first pickled.

    Attributes:
        address: The mailbox's name.
        steps: The logger's, for handles in its own process.
        submit: Likewise.
        forward: Takes a post that another rank is to publish, and says whether it did.
    """

    def __init__(
        self,
        publisher: Publisher,
        guard: Guard,
        steps: Steps,
        submit: Callable[[Report, int | None, float | None], Metrics],
    ) -> None:
        self.address, self.steps, self.submit = uuid.uuid4().hex, steps, submit
        self.forward: Callable[[bytes], bool] | None = None
        self._guard, self._inbox = guard, Inbox(publisher, guard, steps)
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        _by_address[self.address] = self

    def start(self) -> None:
        if self._thread is None and not self._closing.is_set():
            self._thread = threading.Thread(target=self._collect, name="Actors", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join(_CLOSE_LIMIT_S)
            if self._thread.is_alive():
                self._guard.warn(
                    "closed early", "Actors were still logging, or Ray did not answer."
                )
        self._thread = None

    def _collect(self) -> None:
        mailbox, last_letter = RayMailbox(self.address), time.monotonic()
        while self._thread:
            # Only a look that began after the close shows that nothing is left.
            is_last, posts = self._closing.is_set(), None
            with self._guard.in_background("what actors sent"):
                try:
                    posts = mailbox.take(_QUIET_S)
                except NoRay:
                    pass
                except Exception:
                    if ray_is_up():
                        raise
            if posts is None:
                if is_last:
                    break
                self._closing.wait(_RETRY_S)
            elif self._receive(posts):
                last_letter = time.monotonic()
            elif is_last and time.monotonic() - last_letter >= _QUIET_S:
                break
        mailbox.close()

    def _receive(self, posts: list[bytes]) -> bool:
        kept = [post for post in posts if not (self.forward and self.forward(post))]
        return self._inbox.receive(kept) > 0 or len(kept) < len(posts)


def in_this_process(address: str) -> Actors | None:
    return _by_address.get(address)


os.register_at_fork(after_in_child=_by_address.clear)
