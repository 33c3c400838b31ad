"""Alerts that wait for their webhook."""

import json
from collections.abc import Callable
from contextlib import suppress

from torchrl_obs.doctor.watch.ledger import Ledger
from torchrl_obs.doctor.watch.notices import Notice
from torchrl_obs.doctor.webhook import DeliveryError, Webhook

_QUEUED = "queued "


class Outbox:
    """An alert counts as sent only once the server has accepted it.

    Until then it is kept in the ledger, since a run that is resumed no longer shows its cause.
    """

    def __init__(self, webhook: Webhook, ledger: Ledger, warn: Callable[[str], object]) -> None:
        self._webhook, self._ledger, self._warn = webhook, ledger, warn
        self._waiting: dict[str, tuple[list[str], str]] = {}
        self._last_failure: str | None = None
        for line in ledger.after(_QUEUED):
            with suppress(ValueError):  # A crash may have torn it.
                self._queue(*json.loads(line))

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, notice: Notice) -> None:
        keys = [f"sent {key}" for key in notice.keys]
        is_new = keys[0] not in self._ledger and keys[0] not in self._waiting
        if notice.alert and is_new:
            self._ledger.add([_QUEUED + json.dumps([keys, notice.alert])])
            self._queue(keys, notice.alert)

    def deliver(self) -> None:
        for first, (keys, alert) in list(self._waiting.items()):
            if self._webhook.is_paused:
                return
            try:
                if first not in self._ledger:
                    self._webhook.send(alert)
                    self._ledger.add(keys)
            except DeliveryError as error:
                if str(error) != self._last_failure:
                    self._warn(f"Could not post to the webhook. {error}")
                self._last_failure = str(error)
                # To the back, so that one which the server refuses does not hold up the others.
                self._waiting[first] = self._waiting.pop(first)
            else:
                del self._waiting[first]
                self._last_failure = None

    def _queue(self, keys: list[str], alert: str) -> None:
        if keys[0] not in self._ledger:
            for lesser in keys[1:]:
                self._waiting.pop(lesser, None)
            self._waiting[keys[0]] = keys, alert
