"""Memory over time, from Ascend's operator memory and from Torch Profiler's memory events."""
