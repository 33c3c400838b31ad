"""Observability for RL post-training of language models."""

from typing import TYPE_CHECKING

from torchrl_obs.extras import lazy_names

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

# Imported on first use, so that only the logger needs torch and commands start quickly.
__getattr__ = lazy_names(__name__, _MODULES)
