"""Import late, and name the extra to install when an optional dependency is missing."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def require_extra(extra: str, *modules: str) -> None:
    """Raise a one-line ``ImportError`` unless all of ``modules`` are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise ImportError(
                f"{module} is not installed. It comes with the '{extra}' extra: "
                f"run pip install '.[{extra}]' in a clone of torchrl_obs."
            )


def lazy_names(
    package: str, modules: Mapping[str, str], check: Callable[[str], None] = lambda name: None
) -> Callable[[str], Any]:
    """A package's ``__getattr__``, which imports each name from its module on first use."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        check(name)
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find
