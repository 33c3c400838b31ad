"""What it takes to run a job again: versions, the git commit and the command."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from torchrl_obs import __version__
from torchrl_obs.config import plain_config

_PACKAGES = ("torch", "torchrl", "tensordict", "transformers", "trl", "vllm", "ray", "numpy")
_JOB_VARIABLES = ("SLURM_JOB_ID", "RAY_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_GIT_STATUS = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
_GIT_TIMEOUT_S = 5


def describe_environment() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "torchrl_obs": __version__}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    job = {name: os.environ[name] for name in _JOB_VARIABLES if name in os.environ}
    return plain_config({"versions": versions, "command": sys.argv, "job": job, **_git_commit()})


def _git_commit() -> dict[str, Any]:
    """Of the checkout that holds the script, else of the working directory."""
    for folder in dict.fromkeys([*(Path(script).parent for script in sys.argv[:1]), Path()]):
        with suppress(OSError, subprocess.SubprocessError):  # No git, or no checkout.
            lines = subprocess.run(
                _GIT_STATUS, cwd=folder, capture_output=True, check=True, timeout=_GIT_TIMEOUT_S
            ).stdout.splitlines()
            dirty = any(not line.startswith(b"#") for line in lines)
            return {"git_commit": lines[0].split()[-1].decode(), "git_dirty": dirty}
    return {}
