"""Videos of a policy's checkpoints, and the film that joins them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchrl_obs.montage.errors import MontageError

__all__ = ["MontageError"]

_MODULES = {
    "MontageError": "errors",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the file names and the options need no extra.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
