"""Observability for RL post-training of language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchrl_obs.doctor.diagnosis import diagnose
    from torchrl_obs.doctor.halt import HaltPolicy
    from torchrl_obs.logger import PostTrainingLogger, TrackedReplayBuffer
    from torchrl_obs.recording.layout import RecordingError
    from torchrl_obs.recording.recorder import Recorder
    from torchrl_obs.run.run import Run

__all__ = [
    "HaltPolicy",
    "PostTrainingLogger",
    "Recorder",
    "RecordingError",
    "Run",
    "TrackedReplayBuffer",
    "diagnose",
]
__version__ = "0.1.0"

_MODULES = {
    "HaltPolicy": "doctor.halt",
    "diagnose": "doctor.diagnosis",
    "PostTrainingLogger": "logger",
    "TrackedReplayBuffer": "logger",
    "Recorder": "recording.recorder",
    "RecordingError": "recording.layout",
    "Run": "run.run",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that only the logger needs torch and commands start quickly.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
