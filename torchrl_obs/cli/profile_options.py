"""What ``profile experts`` and ``profile memory`` share, and ``check`` and ``preprocess``."""

import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from torchrl_obs.cli.screen import Styled, open_screen, tell
from torchrl_obs.cli.views.cells import counted
from torchrl_obs.run.export.destination import open_destination

if TYPE_CHECKING:
    from torchrl_obs.profile.report import Report

RankOption = Annotated[
    list[str] | None, typer.Option(metavar="N", help="Only these ranks, as in 0,2 or 0-7.")
]
RoleOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only this role. May be repeated.")
]
RowsFlag = Annotated[bool, typer.Option("--json", help="Print the rows as a JSON array.")]
SummaryFlag = Annotated[
    bool, typer.Option("--summary", help="Print the summary as JSON, in place of the rows.")
]

_MAX_RANGE = 1 << 20


def numbers(option: str, texts: list[str] | None) -> set[int] | None:
    """
    >>> sorted(numbers("--rank", ["0,2", "5-7"]))
    [0, 2, 5, 6, 7]
    """
    if not texts:
        return None
    chosen: set[int] = set()
    for piece in ",".join(texts).split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", piece)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not 0 < len(span) <= _MAX_RANGE:
            raise typer.BadParameter(f"{option} takes numbers, as in 0,2 or 0-7, not {piece!r}")
        chosen.update(span)
    return chosen


def present_report(
    command: str,
    noun: str,
    run: "Callable[[], Report]",
    output: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Print the report, whose problems are the result here. Exits with 1 if there are any."""
    from torchrl_obs.profile.report import write_json
    from torchrl_obs.profile.views import view_for

    with ExitStack() as stack:
        if output:
            import torchrl_obs.web.profile.report  # noqa: F401
            from torchrl_obs.web.render import is_own_page

            write, path = view_for(command, output), output.expanduser()
            file = stack.enter_context(open_destination(path, force or is_own_page(path)))
        report = run()
        if output:
            write(report, file)
    if as_json:
        write_json(report, sys.stdout.buffer)
    else:
        _show(report, noun)
    if output:
        tell(f"Wrote {output}")
    raise typer.Exit(1 if report.problems else 0)


def _show(report: "Report", noun: str) -> None:
    screen, problems = open_screen(), report.problems
    screen.table(["kind", f">{noun}s", ">with problems"], report.kinds())
    verdict = counted(len(problems), "problem") if problems else "No problems"
    screen.heading(f"{verdict} in {counted(len(report.entries), noun)}")
    for path, _, messages in report.entries:
        if messages and screen.width:
            screen.line(Styled(path, "cyan"))
        for message in messages:
            screen.line(f"  {message}" if screen.width else f"{path}: {message}")
