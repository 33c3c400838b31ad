"""Name the extra to install when an optional dependency is missing."""

from importlib.util import find_spec


def require_extra(extra: str, *modules: str) -> None:
    """Raise a one-line ``ImportError`` unless all of ``modules`` are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise ImportError(
                f"{module} is not installed. It comes with the '{extra}' extra: "
                f"run pip install '.[{extra}]' in a clone of torchrl_obs."
            )
