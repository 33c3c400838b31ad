"""The arguments that commands share, and opening the run that one names."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from torchrl_obs.cli.screen import waiting
from torchrl_obs.cli.startup import keep_arrow_from_pandas
from torchrl_obs.guard import log
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.attempts import is_run

if TYPE_CHECKING:
    from torchrl_obs.run.run import Run

RunArgument = Annotated[
    str,
    typer.Argument(
        metavar="RUN",
        help="A run directory or another trainer's log. RUN@N is its Nth attempt, and "
        "RUN::NAME one of several runs in it.",
    ),
]
SignalOption = Annotated[
    list[str] | None,
    typer.Option(
        "--signal", metavar="NAME=KEY", help="Read NAME from that metric. May be repeated."
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FullFlag = Annotated[bool, typer.Option("--full", help="Do not shorten long text in a terminal.")]


@contextmanager
def reading() -> Iterator[None]:
    """Damage is not logged inside this block. The command reports ``run.problems`` itself."""
    keep_arrow_from_pandas()
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


@contextmanager
def open_run(path: str, signals: list[str] | None = None) -> Iterator["Run"]:
    """The run, for a block that is :func:`reading`."""
    from torchrl_obs.run.run import Run

    run = None
    try:
        with reading():
            with waiting("Reading"):
                run = Run(path, signals=signal_overrides(signals))
            yield run
            run.attempts()  # Raises if the run is gone, which may have passed for damage.
    except Exception as error:  # Any layer may be the one that misses the files.
        vanished = isinstance(error, FileNotFoundError) and run and str(run.path) in str(error)
        if run and (vanished or not (run.path.exists() if run.format else is_run(run.path))):
            raise RecordingError(f"{run.path} was deleted or moved while it was read.") from None
        raise


def as_argument(path: str, run: "Run", attempt: int | None = None) -> str:
    """The run as the user named it, or one of its attempts, quoted for a shell."""
    if attempt is not None:
        folder = path.rpartition("@")[0] if run.attempt is not None else path
        # A path that ends in a dot has no name to put the number after.
        if folder.endswith(".") and run.location.run is None:
            folder = str(run.path.resolve())
        folder = folder.rstrip("/")
        path = f"{folder}@{attempt}"
    return shlex.quote(path)


def signal_overrides(signals: list[str] | None) -> dict[str, list[str]]:
    overrides: dict[str, list[str]] = {}
    for choice in signals or ():
        signal, equals, metric = choice.partition("=")
        if not equals:
            raise typer.BadParameter(f"--signal takes NAME=KEY, as in reward_mean={choice}")
        overrides.setdefault(signal, []).append(metric)
    return overrides
