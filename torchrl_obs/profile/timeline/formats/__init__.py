"""A module for each format, with its parser and its check. Importing it registers them."""

from torchrl_obs.profile.timeline.formats import mstx, nvtx, summary, torch_profiler

__all__ = ["mstx", "nvtx", "summary", "torch_profiler"]
