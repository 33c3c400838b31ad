"""One rank's part in merging. Reports go through the Store, so no collective is ever run."""

import math
import os
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from torch import distributed

from torchrl_obs.guard import DeferredGuard, Guard
from torchrl_obs.logger.publisher import Publisher
from torchrl_obs.logger.remote import matching
from torchrl_obs.logger.remote.courier import Courier
from torchrl_obs.logger.remote.inbox import Inbox
from torchrl_obs.logger.remote.letters import NO_GROUP, Letter, Sender, fix_texts
from torchrl_obs.logger.remote.merger import Merger
from torchrl_obs.logger.reports import PhaseReport, Report
from torchrl_obs.logger.settings import Settings
from torchrl_obs.logger.steps import Steps
from torchrl_obs.logger.summary import summarize
from torchrl_obs.logger.tensors import Metrics
from torchrl_obs.recording.layout import Guest
from torchrl_obs.recording.state import Ending, this_process
from torchrl_obs.relay.default_store import open_mailbox
from torchrl_obs.relay.halting import HaltAgreement
from torchrl_obs.relay.patience import Patience
from torchrl_obs.relay.store_mailbox import StoreMailbox

WAIT_S = 10.0
# How long after its first metric a rank waits for rank 0's logger, before it publishes instead.
TAKE_OVER_S = 60.0
_WAIT_AFTER_FAILURE_S = 2.0
_THREAD_S = 2.0
_ROUND_TRIP_S = 0.01
_NO_OUTPUTS = "rank 0 has no outputs"
_POLL_S, _HURRIED_POLL_S = 0.25, 0.0002


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized() and _world_size() > 1


def _world_size() -> int:
    return int(distributed.get_world_size())


def own_rank() -> int | None:
    is_set_up = distributed.is_available() and distributed.is_initialized()
    return distributed.get_rank() if is_set_up else None


def group_members(process_group: Any) -> set[int] | None:
    """The group's ranks: none if this one is not among them, and ``None`` for all."""
    if process_group is None:
        return None
    if isinstance(process_group, distributed.ProcessGroup):
        return set(distributed.get_process_group_ranks(process_group))
    if isinstance(process_group, int) and process_group == distributed.GroupMember.NON_GROUP_MEMBER:
        return set()
    raise TypeError(
        "process_group must be a torch.distributed group, such as mesh.get_group('dp'), got "
        f"{process_group!r}."
    )


class Ranks:
    """Rank 0 reads the reports of all others. If it has no outputs, a rank that has some does too.

    Args:
        members: See :func:`group_members`.
        purpose: The n-th logger that each rank makes for one purpose is the same logger.
        timeout_s: See :class:`Matching`.
    """

    def __init__(
        self,
        publisher: Publisher,
        settings: Settings,
        guard: Guard,
        steps: Steps,
        *,
        members: set[int] | None,
        purpose: str,
        timeout_s: float,
    ) -> None:
        self._publisher, self._settings, self._guard = publisher, settings, guard
        self._rank, self._world = distributed.get_rank(), set(range(_world_size()))
        members = self._world if members is None else members
        self._sharers = len(members) or 1
        guest = Guest(self._rank, None, this_process())
        self._sender = Sender(uuid.uuid4().hex, guest, min(members, default=NO_GROUP))
        self._matching = matching.Matching(timeout_s)
        self._merger = Merger(
            publisher, settings, guard, steps, self._matching, members, len(self._world)
        )
        self._inbox = Inbox(publisher, guard, steps, self._on_letter)
        self._patience = Patience(WAIT_S, always_s=_ROUND_TRIP_S)
        # Held while the merger is used. It is notified after each look into the mailbox.
        self._looked = threading.Condition()
        self._held: set[matching.Call] = set()
        self._waiters = self._looks = 0
        self._wake, self._is_closed = threading.Event(), False
        self._take_over_at = math.inf
        self._pid = os.getpid()

        self._is_reader = self._rank == 0
        mailbox = open_mailbox(purpose)
        self.halt = HaltAgreement(mailbox, guard)
        self._courier = None
        if not (self._is_reader and publisher.has_outputs):
            self._courier = Courier(self._sender, mailbox.post, "rank 0", guard)
        self._thread = threading.Thread(target=self._run, args=[mailbox], name="Ranks", daemon=True)
        if self._is_reader or publisher.has_outputs:
            self._thread.start()

    def is_open(self) -> bool:
        """A forked child has neither the threads nor the connection."""
        return self._pid == os.getpid() and not self._is_closed

    def submit(self, report: Report, step: int | None, when: float | None) -> Metrics:
        """Rank 0 returns the merged metrics if the others are in time. Else they are its own."""
        fix_texts(report, self._settings, self._sharers, self._guard)
        if self._courier:
            self._courier.send(report, step, when)
            if not isinstance(report, PhaseReport):
                self._take_over_at = min(self._take_over_at, time.monotonic() + TAKE_OVER_S)
        if self._rank == 0:
            with self._looked:
                letter = Letter(report, step, when or time.time())
                calls = self._merger.add(self._sender, letter, is_own=True)
                if not isinstance(report, PhaseReport):
                    self._wait_for(calls)
                self._merger.publish_ready([call.series for call in calls], held=self._held)
            merged = [call.merged for call in calls if call.merged is not None]
            if calls and len(merged) == len(calls):
                return {name: value for metrics in merged for name, value in metrics.items()}
        # A rank's share may lack what the whole has, so that is no cause for a warning.
        return summarize([report], self._settings, DeferredGuard()).metrics

    def forward(self, post: bytes) -> bool:
        """Pass a handle's post on, if another rank publishes."""
        if self._courier:
            self._courier.forward(post)
        return self._courier is not None

    def flush(self) -> None:
        """Publish the open calls, once they are complete or have waited for ``WAIT_S``."""
        if not self.is_open():
            return
        if self._courier:
            self._courier.flush()

        def are_published() -> bool:
            self._merger.publish_ready(self._matching.waiting(), WAIT_S, self._held)
            return looks < self._looks and all(call.merged is not None for call in calls)

        if self._is_reader:
            with self._looked:
                looks = self._looks
                calls = [call for series in self._matching.waiting() for call in series.open]
                self._wait_until(are_published, WAIT_S + _POLL_S)

    def close(self, ending: Ending, error: str | None) -> None:
        """Rank 0 may hold the Store, and waits for farewells. So no other uses it after its own."""
        if not self.is_open():
            return
        wait_s = WAIT_S if ending in ("finished", "halted") else _WAIT_AFTER_FAILURE_S
        if self._courier:
            self._courier.flush()
            if self._rank == 0:
                self._courier.close(ending, error)
        with self._looked:
            if not self._is_reader:
                self._take_over_at = min(self._take_over_at, time.monotonic() + wait_s)
                self._wait_until(lambda: self._is_reader, wait_s + _THREAD_S)
            if self._is_reader:
                others, looks = self._world - {self._rank}, self._looks + 1
                self._wait_until(
                    lambda: looks < self._looks and self._matching.are_done(others), wait_s
                )
                self._merger.publish_ready(self._matching.waiting(), limit_s=0)
            self._is_closed = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(_THREAD_S)
        if self._courier and self._rank:
            self._courier.close(ending, error)

    def _on_letter(self, sender: Sender, letter: Letter) -> None:
        if not (self._rank == 0 and sender.id == self._sender.id):
            self._merger.add(sender, letter)

    def _wait_for(self, calls: list[matching.Call]) -> None:
        """Every wait uses up patience, or logging would be a barrier wherever ranks are uneven."""
        start = time.monotonic()
        self._held.update(calls)
        try:
            self._wait_until(
                lambda: all(map(self._merger.is_ready, calls)), self._patience.allowance()
            )
        finally:
            self._held.difference_update(calls)
            self._patience.spend(time.monotonic() - start)

    def _wait_until(self, is_done: Callable[[], bool], seconds: float) -> None:
        end = time.monotonic() + seconds
        if is_done():
            return
        self._waiters += 1
        self._wake.set()
        try:
            while self._thread.is_alive() and (left := end - time.monotonic()) > 0:
                self._looked.wait(min(left, _ROUND_TRIP_S))
                if is_done():
                    return
        finally:
            self._waiters -= 1

    def _run(self, mailbox: StoreMailbox) -> None:
        with self._guard.in_background("the other ranks' metrics"):
            if self._rank == 0 and self._publisher.has_outputs:
                if not (is_first := mailbox.claim(0)):
                    self._guard.warn("late", "Rank 0 made its logger late, so another logs too.")
                self._read(mailbox, for_good=is_first)
                if is_first:
                    mailbox.close()
            elif self._rank == 0:
                mailbox.notice(_NO_OUTPUTS, "yes")
                self._read(mailbox, for_good=False)
            elif self._takes_over(mailbox):
                self._publisher.open(0)
                self._is_reader = True
                self._read(mailbox, for_good=True)

    def _takes_over(self, mailbox: StoreMailbox) -> bool:
        while not self._is_closed and not mailbox.is_claimed():
            if mailbox.notice(_NO_OUTPUTS) or time.monotonic() >= self._take_over_at:
                return mailbox.claim(self._rank)
            self._wake.wait(_POLL_S)
            self._wake.clear()
        return False

    def _read(self, mailbox: StoreMailbox, *, for_good: bool) -> None:
        pause = _POLL_S
        while not self._is_closed:
            posts = mailbox.take(for_good=for_good)
            with self._looked, self._guard.in_background("the ranks' metrics"):
                self._looks += 1
                self._looked.notify_all()
                self._inbox.receive(posts)
                alive, gone = _ranks_of(self._inbox.alive), _ranks_of(self._inbox.gone)
                self._matching.set_presence(alive | {self._rank}, gone)
                self._merger.publish_ready(self._matching.waiting(), held=self._held)
            # A caller that waits is served fast at first, and then at less cost.
            pause = min(1.2 * pause, _ROUND_TRIP_S) if self._waiters else _POLL_S
            if self._wake.wait(pause):
                self._wake.clear()
                pause = _HURRIED_POLL_S


def _ranks_of(senders: dict[str, Sender]) -> set[int]:
    return {sender.guest.rank for sender in senders.values() if sender.guest.name is None}
