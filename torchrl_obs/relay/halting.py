"""Have all ranks halt at the same step, with no collective."""

import json

import msgspec

from torchrl_obs.doctor.findings import Finding
from torchrl_obs.guard import Guard
from torchrl_obs.recording.values import as_json
from torchrl_obs.relay.patience import TimedReads
from torchrl_obs.relay.store_mailbox import StoreMailbox

_NOTICE = "halt"
_STORE_LIMIT_S = 30.0


class HaltAgreement:
    """The rank that decides names an optimizer step two ahead, and posts that before it goes on.

    Other ranks cannot finish the step in between without its gradients. So each, looking once an
    optimizer step, has seen the notice by then.
    """

    def __init__(self, mailbox: StoreMailbox, guard: Guard) -> None:
        self._mailbox, self._guard = mailbox, guard
        self._ask = TimedReads(_STORE_LIMIT_S, slow_is_normal=True)
        self._looked_at: int | None = None
        self._notice: tuple[int, Finding] | None = None

    def reached(self, optim_step: int, own_finding: Finding | None) -> Finding | None:
        """The finding that halts the run at this optimizer step, if any."""
        if self._notice is None and (own_finding or optim_step != self._looked_at):
            self._looked_at = optim_step
            proposal = as_json([optim_step + 2, own_finding.to_dict()]) if own_finding else None
            with self._guard("a halt to or from the other ranks", "Training goes on."):
                if text := self._ask(lambda: self._mailbox.notice(_NOTICE, proposal)):
                    self._notice = msgspec.convert(json.loads(text), tuple[int, Finding])
        return self._notice[1] if self._notice and optim_step >= self._notice[0] else None
