"""How the ``profile`` commands read, write and print."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import typer

from torchrl_obs.cli.screen import Screen, counted_progress, open_screen, print_json, tell, waiting
from torchrl_obs.run.export.destination import open_destination

if TYPE_CHECKING:
    from torchrl_obs.profile.parallel import Where
    from torchrl_obs.profile.report import Report
    from torchrl_obs.profile.views import Result

_Result = TypeVar("_Result", bound="Result")
_Value = TypeVar("_Value")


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
    analysis: bool,
) -> _Result:
    """Read, write ``output``, print the result, and name the files that were skipped."""
    result = _read_and_write(command, command, read, output, force)
    remarks: Sequence[str] = []
    if analysis:
        problems = [problem._asdict() for problem in result.problems]
        print_json(result.analysis() | {"notes": result.notes, "problems": problems})
    elif as_json:
        _print_rows(command, result)
        remarks = result.notes
    else:
        show(open_screen(), result)
    for line in [*remarks, *(f"Skipped {problem}" for problem in result.problems)]:
        tell(line)
    if output:
        tell(f"Wrote {output}")
    return result


def present_report(
    command: str,
    run: "Callable[[], Report]",
    output: Path | None,
    force: bool,
    as_json: bool,
) -> NoReturn:
    """Print the report, whose problems are the result here. Exits with 1 if there are any."""
    from torchrl_obs.cli.views.profile_report import print_report

    report = _read_and_write(command, "report", run, output, force)
    if as_json:
        _print_rows(command, report)
    else:
        print_report(open_screen(), report)
    if output:
        tell(f"Wrote {output}")
    raise typer.Exit(1 if report.problems else 0)


def _read_and_write(
    command: str, views: str, read: Callable[[], _Value], output: Path | None, force: bool
) -> _Value:
    """``views`` names the module that registers the command's page and picture."""
    from torchrl_obs.profile.views import view_for

    if not output:
        return read()
    import_module(f"torchrl_obs.web.profile.{views}")
    # Before reading, so that a wrong name does not cost a long wait.
    write, path = view_for(command, output), output.expanduser()
    with open_destination(path, force or _is_own_page(path)) as file:
        result = read()
        with waiting("Writing"):
            write(result, file)
    return result


def _print_rows(command: str, result: Any) -> None:
    from torchrl_obs.profile.views import view_for

    view_for(command, Path(".json"))(result, sys.stdout.buffer)


def _is_own_page(path: Path) -> bool:
    if not path.exists():  # So that the first run parses while Jinja is imported.
        return False
    from torchrl_obs.web.render import is_own_page

    return is_own_page(path)
