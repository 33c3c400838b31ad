"""Follow a run from another process, while it trains."""

from torchrl_obs.doctor.watch.watcher import Audience, Watcher

__all__ = ["Audience", "Watcher"]
