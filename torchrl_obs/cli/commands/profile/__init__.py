"""``torchrl-obs profile``, with a module for each of its commands."""

from collections.abc import Callable

from torchrl_obs.cli.commands.profile import check, experts, memory, preprocess, timeline

HELP = "Read profiler dumps: timeline, expert load, memory."
COMMANDS: list[Callable[..., None]] = [
    timeline.timeline,
    experts.experts,
    memory.memory,
    check.check,
    preprocess.preprocess,
]
