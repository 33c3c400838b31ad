"""Observability for RL post-training of language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchrl_obs.logger import PostTrainingLogger, TrackedReplayBuffer

__all__ = ["PostTrainingLogger", "TrackedReplayBuffer"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the package itself needs no torch.
    if name in __all__:
        return getattr(import_module("torchrl_obs.logger"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
