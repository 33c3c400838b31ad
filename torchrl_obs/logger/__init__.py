"""Tensors in, numbers out."""

from torchrl_obs.extras import require_extra

require_extra("torchrl", "torch", "torchrl")

from torchrl_obs.logger.post_training import PostTrainingLogger  # noqa: E402
from torchrl_obs.logger.tracked_buffer import TrackedReplayBuffer  # noqa: E402

__all__ = ["PostTrainingLogger", "TrackedReplayBuffer"]
