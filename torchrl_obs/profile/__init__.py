"""Read profiler dumps. See ``docs/profiles.md``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchrl_obs.profile.problems import Problem, ProfileError
    from torchrl_obs.profile.registry import check, parser, view
    from torchrl_obs.profile.timeline.capture import Capture
    from torchrl_obs.profile.timeline.perfetto import write_perfetto
    from torchrl_obs.profile.timeline.timeline import Timeline, read_timeline

__all__ = [
    "Capture",
    "Problem",
    "ProfileError",
    "Timeline",
    "check",
    "parser",
    "read_timeline",
    "view",
    "write_perfetto",
]

_MODULES = {
    "Problem": "problems",
    "ProfileError": "problems",
    "check": "registry",
    "parser": "registry",
    "view": "registry",
    "Capture": "timeline.capture",
    "Timeline": "timeline.timeline",
    "read_timeline": "timeline.timeline",
    "write_perfetto": "timeline.perfetto",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command loads only the readers that it needs.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
