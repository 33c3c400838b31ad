"""Have a child process play an RLlib checkpoint.

A renderer may crash or hang, and building a policy seeds every random generator. In a process of
its own, neither reaches the training run.
"""

import json
import os
import sys
from pathlib import Path

from torchrl_obs.extras import require_extra
from torchrl_obs.montage.checkpoint_video import DEFAULT_FPS
from torchrl_obs.montage.child import ChildError, run_child
from torchrl_obs.montage.errors import MontageError

CONFIG_FILE = "class_and_ctor_args.pkl"
# What the training script registered its environment as, which RLlib does not save.
ENVIRONMENT_FILE = "video_env.pkl"
MAX_STEPS = 3000
# The player's exit status when its last line says what went wrong.
EXPLAINED = 3
OLD_API_STACK = "RLlib's old API stack is not supported"

_OWN_COMMAND = "Give a command of your own with --inference_command."


def play_checkpoint(
    checkpoint: Path,
    folder: Path,
    *,
    episodes: int,
    explore: bool,
    fps: float = DEFAULT_FPS,
    max_steps: int = MAX_STEPS,
    timeout_s: float | None = None,
) -> None:
    """Write ``video_000.mp4``, ... into ``folder``. This runs the checkpoint's code."""
    if not (checkpoint / CONFIG_FILE).is_file():
        if (checkpoint / "policies").is_dir():
            raise MontageError(f"{OLD_API_STACK}. {_OWN_COMMAND}")
        raise MontageError(
            f"The checkpoint is not RLlib's: it has no {CONFIG_FILE}. {_OWN_COMMAND}"
        )
    require_extra("rllib", "ray", "gymnasium", "torch")
    job = {
        "checkpoint": str(checkpoint.absolute()),
        "folder": str(folder.absolute()),
        "episodes": episodes,
        "explore": explore,
        "fps": fps,
        "max_steps": max_steps,
    }
    variables = {
        # Playing needs no cluster. This keeps code in the checkpoint from starting one by chance.
        "RAY_ENABLE_AUTO_CONNECT": "0",
        # The checkpoint names the user's classes by module.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    arguments = [sys.executable, "-m", f"{__package__}.player", json.dumps(job)]
    try:
        run_child("Playing the checkpoint", arguments, variables, timeout_s)
    except ChildError as error:
        if error.status == EXPLAINED and error.last_lines:
            raise MontageError(error.last_lines[-1]) from None
        raise
