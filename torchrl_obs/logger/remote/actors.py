"""The logger's end of its handles."""

import math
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

_POLL_S = 0.5
# At close, letters that are under way get until a quiet poll to arrive, and at most this long.
_LINGER_S = 2.0
_FLUSH_LIMIT_S, _CLOSE_LIMIT_S = 2.0, 20.0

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
        self._looked = threading.Condition()
        self._looks = self._wanted_look = 0
        self._may_hold_posts = False
        _by_address[self.address] = self

    def start(self) -> None:
        if self._thread is None and not self._closing.is_set():
            self._may_hold_posts = ray_is_up()
            self._thread = threading.Thread(target=self._collect, name="Actors", daemon=True)
            self._thread.start()

    def flush(self) -> None:
        """Wait for a look into the mailbox that begins after this call."""
        if self._thread and ray_is_up():
            with self._looked:
                self._wanted_look = self._looks + 2
                self._looked.wait_for(lambda: self._looks >= self._wanted_look, _FLUSH_LIMIT_S)

    def close(self) -> None:
        self._closing.set()
        if thread := self._thread:
            thread.join(_CLOSE_LIMIT_S)
            if thread.is_alive() or self._may_hold_posts:
                self._guard.warn(
                    "unheard actors",
                    "What actors logged may be missing, as Ray was shut down or did not answer. "
                    "Close the logger before ray.shutdown().",
                )
        self._thread = None

    def _collect(self) -> None:
        mailbox, linger_until = RayMailbox(self.address), math.inf
        while self._thread and time.monotonic() < linger_until:
            # Only a look that began after the close shows that nothing is left.
            is_last, posts = self._closing.is_set(), self._take(mailbox)
            if posts is None:
                self._closing.wait(_POLL_S)
            else:
                self._may_hold_posts = False
                self._inbox.receive(p for p in posts if not (self.forward and self.forward(p)))
            with self._looked:
                self._looks += 1
                self._looked.notify_all()
            if is_last:
                linger_until = min(linger_until, time.monotonic() + (_LINGER_S if posts else 0))
        mailbox.close()

    def _take(self, mailbox: RayMailbox) -> list[bytes] | None:
        with self._guard.in_background("what actors sent"):
            try:
                return mailbox.take(0 if self._looks < self._wanted_look else _POLL_S)
            except Exception as error:
                if ray_is_up() and not isinstance(error, NoRay):
                    raise
        return None


def in_this_process(address: str) -> Actors | None:
    return _by_address.get(address)


os.register_at_fork(after_in_child=_by_address.clear)
