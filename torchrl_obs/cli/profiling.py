"""The options and the output that the ``profile`` commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from torchrl_obs.cli.screen import Screen, counted_progress, open_screen, tell, waiting
from torchrl_obs.run.export.destination import open_destination

if TYPE_CHECKING:
    from torchrl_obs.profile.parallel import Where
    from torchrl_obs.profile.views import Result

_Result = TypeVar("_Result", bound="Result")

FolderArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="A folder of dumps, at any depth, or one file.")
]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write a .html, .png, .json or .parquet file."
    ),
]
ForceFlag = Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Processes that read files. Default: one for each core."),
]
RayOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Read the files on this Ray cluster, such as auto."),
]


@contextmanager
def parsing(
    workers: int | None, ray: str | None, meanwhile: Callable[[], object] | None = None
) -> Iterator["Where"]:
    """The keywords for a reader, with a progress bar on a terminal.

    Args:
        meanwhile: Runs in this process once the workers have started.
    """
    with ExitStack() as stack:
        bar = None

        def progress(done: int, total: int) -> None:
            nonlocal bar
            if done == 0:  # Only now, since the bar has a thread and workers are forked.
                bar = bar or stack.enter_context(counted_progress("Reading"))
                if meanwhile:
                    meanwhile()
            if bar:
                bar(done, total)

        yield {"workers": workers, "ray": ray, "progress": progress}


def present(
    command: str,
    read: Callable[[], _Result],
    show: Callable[[Screen, _Result], None],
    output: Path | None,
    force: bool,
    as_json: bool,
) -> _Result:
    """Read, write ``output``, print the result, and name the files that were skipped."""
    from torchrl_obs.profile.views import view_for

    with ExitStack() as stack:
        if output:  # First, so that a wrong name does not cost a long read.
            import_module(f"torchrl_obs.web.profile.{command}")
            write = view_for(command, output)
            path = output.expanduser()
            file = stack.enter_context(open_destination(path, force or _is_own_page(path)))
        result = read()
        if output:
            with waiting("Writing"):
                write(result, file)
    if as_json:
        view_for(command, Path(".json"))(result, sys.stdout.buffer)
    else:
        show(open_screen(), result)
    for problem in result.problems:
        tell(f"Skipped {problem}")
    if output:
        tell(f"Wrote {output}")
    return result


def _is_own_page(path: Path) -> bool:
    if not path.exists():  # So that the first run parses while Jinja is imported.
        return False
    from torchrl_obs.web.render import is_own_page

    return is_own_page(path)
