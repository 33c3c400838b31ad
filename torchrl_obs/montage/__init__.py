"""Videos of a policy's checkpoints, and the film that joins them."""

from typing import TYPE_CHECKING

from torchrl_obs.extras import lazy_names, require_extra
from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.options import MontageOptions

if TYPE_CHECKING:
    from torchrl_obs.montage.checkpoint_video import write_checkpoint_video
    from torchrl_obs.montage.film import Film, make_montage
    from torchrl_obs.montage.rllib.callback import VideoOnCheckpoint

__all__ = [
    "Film",
    "MontageError",
    "MontageOptions",
    "VideoOnCheckpoint",
    "make_montage",
    "write_checkpoint_video",
]

_MODULES = {
    "Film": "film",
    "VideoOnCheckpoint": "rllib.callback",
    "make_montage": "film",
    "write_checkpoint_video": "checkpoint_video",
}


def _require(name: str) -> None:
    require_extra("rllib" if name == "VideoOnCheckpoint" else "video", "av", "PIL")


# Imported on first use, so that the file names and the options need no extra.
__getattr__ = lazy_names(__name__, _MODULES, _require)
