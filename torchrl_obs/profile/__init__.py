"""Read profiler dumps. See ``docs/profiles.md``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchrl_obs.profile.problems import Problem, ProfileError
    from torchrl_obs.profile.registry import check, parser, view

__all__ = [
    "Problem",
    "ProfileError",
    "check",
    "parser",
    "view",
]

_MODULES = {
    "Problem": "problems",
    "ProfileError": "problems",
    "check": "registry",
    "parser": "registry",
    "view": "registry",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command loads only the readers that it needs.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
