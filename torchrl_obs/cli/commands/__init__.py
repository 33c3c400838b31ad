"""A module per command. Each imports NumPy and Arrow only when it runs, so ``ls`` starts fast."""

from collections.abc import Callable

from torchrl_obs.cli.commands import (
    cleanup,
    dashboard,
    diff,
    doctor,
    export,
    import_,
    ls,
    montage,
    open_,
    profile,
    report,
    samples,
    set_password,
    show,
    synth,
    watch,
)

# In the order of the help. A function's name, less a final _, is the command's, and
# its docstring the help.
COMMANDS: list[Callable[..., None]] = [
    ls.ls,
    show.show,
    samples.samples,
    doctor.doctor,
    watch.watch,
    diff.diff,
    report.report,
    dashboard.dashboard,
    open_.open_,
    set_password.set_password,
    export.export,
    import_.import_,
    cleanup.cleanup,
    montage.montage,
    synth.synth,
]
# Each has its own ``COMMANDS``, and its ``HELP``.
GROUPS = {"profile": profile}
