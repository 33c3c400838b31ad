"""Open the posts of other processes, and notice those that fall silent."""

import time
from collections.abc import Callable, Iterable

from torchrl_obs.guard import Guard
from torchrl_obs.logger.publisher import Publisher
from torchrl_obs.logger.remote.letters import Letter, Sender, decode_letter, decode_post
from torchrl_obs.logger.reports import TrainingReport
from torchrl_obs.logger.steps import Steps

SILENCE_S = 60.0


class Inbox:
    """Publishes the letters of handles at once, and hands those of ranks to ``on_rank_letter``.

    Attributes:
        alive: The senders that have neither said farewell nor fallen silent, by id.
        gone: Those that have.
    """

    def __init__(
        self,
        publisher: Publisher,
        guard: Guard,
        steps: Steps,
        on_rank_letter: Callable[[Sender, Letter], object] | None = None,
    ) -> None:
        self._publisher, self._guard, self._steps = publisher, guard, steps
        self._on_rank_letter = on_rank_letter
        self.alive: dict[str, Sender] = {}
        self.gone: dict[str, Sender] = {}
        self._heard: dict[str, float] = {}

    def receive(self, posts: Iterable[bytes]) -> None:
        """A bad post or letter costs only itself."""
        for content in posts:
            with self._guard.in_background("what another process sent"):
                post = decode_post(content)
                sender = self.alive[post.sender.id] = post.sender
                self.gone.pop(sender.id, None)
                self._heard[sender.id] = time.monotonic()
                for raw in post.letters:
                    with self._guard.in_background(f"what {sender} sent"):
                        self._open(sender, decode_letter(raw))
                if post.ending:
                    self.gone[sender.id] = self.alive.pop(sender.id)
                    self._publisher.end_guest(sender, post.ending, post.error)
        self._notice_silence()

    def _open(self, sender: Sender, letter: Letter) -> None:
        if sender.guest.name is None and self._on_rank_letter:
            self._on_rank_letter(sender, letter)
            return
        if isinstance(letter.report, TrainingReport) and letter.step is not None:
            self._steps.advance(letter.step)
        step = self._steps.at(letter.time) if letter.step is None else letter.step
        self._publisher.publish(letter.report, step, sender)

    def _notice_silence(self) -> None:
        long_ago = time.monotonic() - SILENCE_S
        for sender in [one for one in self.alive.values() if self._heard[one.id] < long_ago]:
            self.gone[sender.id] = self.alive.pop(sender.id)
            self._publisher.end_guest(
                sender, "cancelled" if sender.is_watched else "finished", None
            )
            if sender.is_watched:
                self._guard.warn(
                    f"silence of {sender.guest.name}",
                    f"{sender} has been silent for {SILENCE_S:.0f} s: it was killed, or hangs. "
                    "What it had not sent is missing.",
                )
