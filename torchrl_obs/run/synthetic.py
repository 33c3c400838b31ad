"""How a made-up run is told from a real one."""

from collections.abc import Sequence

from torchrl_obs.run.attempts import Attempt

# Its algorithm, which every summary of a run carries.
SYNTHETIC = "synthetic"


def is_synthetic(attempts: Sequence[Attempt]) -> bool:
    return bool(attempts) and attempts[-1].lead.info.algorithm == SYNTHETIC


def labelled(name: str, synthetic: bool) -> str:
    """A run's name, as it is shown to people."""
    return f"{name} ({SYNTHETIC})" if synthetic else name
