"""Send one process's reports, and its signs of life, without waiting on the network."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from torchrl_obs.guard import Guard
from torchrl_obs.logger.remote.letters import Letter, Post, Sender, encode_letter
from torchrl_obs.logger.reports import Report
from torchrl_obs.recording import records
from torchrl_obs.recording.state import Ending
from torchrl_obs.relay.outbox import Outbox

HEARTBEAT_S = 5.0
_FAREWELL_S = 2.0
_LETTERS_IN_A_POST = 256


class Courier:
    """Posts in order, from threads of its own.

    Args:
        sender: This process.
        post: Delivers bytes, and may wait or raise.
        receiver: Where they go, for warnings.
        guard: Reports what is lost.
    """

    def __init__(
        self, sender: Sender, post: Callable[[bytes], None], receiver: str, guard: Guard
    ) -> None:
        self._sender, self._post, self._guard = sender, post, guard
        self._posting = threading.Lock()
        self._letters = Outbox(self._deliver, receiver, guard, _LETTERS_IN_A_POST)
        self._others_posts = Outbox(self._pass_on, receiver, guard, at_once=1)
        self._farewell: Post | None = None
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="Courier", daemon=True)
        self._heart.start()

    def send(self, report: Report, step: int | None, when: float | None) -> None:
        with self._guard(f"to another process from {self._sender}", site="encoding"):
            letter = encode_letter(Letter(report, step, when or time.time()))
            self._letters.put(letter, len(letter))

    def forward(self, post: bytes) -> None:
        self._others_posts.put(post, len(post))

    def flush(self) -> None:
        self._letters.drain()
        self._others_posts.drain()

    def close(self, ending: Ending, error: str | None) -> None:
        """Say farewell, after a flush."""
        self._farewell = Post(self._sender, ending=ending, error=error)
        self._closed.set()
        self._heart.join(_FAREWELL_S)

    def _deliver(self, letters: list[bytes]) -> None:
        self._pass_on([records.encode(Post(self._sender, list(map(msgspec.Raw, letters))))])

    def _pass_on(self, posts: list[bytes]) -> None:
        with self._posting:
            for post in posts:
                self._post(post)

    def _beat(self) -> None:
        while not self._closed.is_set():
            if self._sender.is_watched:
                self._try_to_post(Post(self._sender))
            self._closed.wait(HEARTBEAT_S)
        if self._farewell:
            self._try_to_post(self._farewell)

    def _try_to_post(self, post: Post) -> None:
        # Once the receiver is gone, only the letters that are lost are worth a warning.
        with suppress(Exception):
            self._pass_on([records.encode(post)])
