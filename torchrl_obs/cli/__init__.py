"""The torchrl-obs command."""

from torchrl_obs.cli.app import main

__all__ = ["main"]
