"""How a made-up run is told from a real one."""

# Its algorithm, which every summary of a run carries.
SYNTHETIC = "synthetic"


def labelled(name: str, algorithm: str | None) -> str:
    """A run's name, as it is shown to people."""
    return f"{name} ({SYNTHETIC})" if algorithm == SYNTHETIC else name
