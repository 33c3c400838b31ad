"""Short pieces of running text."""

from collections.abc import Mapping
from typing import Any

from torchrl_obs.run.synthetic import SYNTHETIC, labelled


def headline(run: Mapping[str, Any]) -> str:
    """A run's name, status and progress."""
    name = labelled(run["name"], run["algorithm"] == SYNTHETIC)
    step = "no step yet" if run["step"] is None else f"step {run['step']}"
    progress = f"{step} of {run['total_steps']}" if run["step"] and run["total_steps"] else step
    return f"{name}: {progress}" + ("" if run["status"] == "unknown" else f", {run['status']}")


def brief(text: str, limit: int, full: bool) -> str:
    """The two ends of a text, on one line.

    >>> brief("one  two\\nthree four five", 12, full=False)
    'one two … five'
    """
    if full or len(text := " ".join(text.split())) <= limit:
        return text
    return f"{text[: 2 * limit // 3].rstrip()} … {text[-(limit // 3) :].lstrip()}"
