"""Start Ray so that it stays on loopback and asks no cloud's metadata address anything."""

from pathlib import Path


def ray_environment(home):
    """The variables for any process that starts Ray. ``home`` becomes its private ``HOME``."""
    home = Path(home)
    home.mkdir(parents=True, exist_ok=True)
    # Without this file Ray probes for its cloud, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
