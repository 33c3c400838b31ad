"""Mailboxes in the Store of torch.distributed's default process group."""

import os
from collections import Counter

from torch.distributed import distributed_c10d

from torchrl_obs.relay.store_mailbox import StoreMailbox

_opened: Counter[str] = Counter()


def open_mailbox(purpose: str) -> StoreMailbox:
    """The n-th mailbox that each rank opens for one purpose is the same mailbox."""
    _opened[purpose] += 1
    # torchrun keeps its Store over a restart of the workers.
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    prefix = f"torchrl_obs/{restart}/{purpose}/{_opened[purpose]}"
    return StoreMailbox(distributed_c10d.PrefixStore(prefix, distributed_c10d._get_default_store()))
