"""Importing this registers the checks of the timeline's formats."""

from torchrl_obs.profile.timeline import formats

__all__ = ["formats"]
