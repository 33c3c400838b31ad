"""A module per command. Each imports NumPy and Arrow only when it runs, so ``ls`` starts fast."""

from collections.abc import Callable

from torchrl_obs.cli.commands import diff, doctor, export, import_, ls, samples, show, synth, watch

# In the order of the help. A function's name, less a final _, is the command's, and
# its docstring the help.
COMMANDS: list[Callable[..., None]] = [
    ls.ls,
    show.show,
    samples.samples,
    doctor.doctor,
    watch.watch,
    diff.diff,
    export.export,
    import_.import_,
    synth.synth,
]
