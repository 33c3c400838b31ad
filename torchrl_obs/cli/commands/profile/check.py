"""``torchrl-obs profile check``."""

from typing import TYPE_CHECKING, Annotated

import typer

from torchrl_obs.cli import profile_options as options
from torchrl_obs.cli.inputs import JsonFlag
from torchrl_obs.cli.profiling import parsing, present_report

if TYPE_CHECKING:
    from torchrl_obs.profile.report import Report


def check(
    folder: options.FolderArgument,
    keyword: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT",
            help="What a verl log must contain, in place of the usual list. May be repeated.",
        ),
    ] = None,
    output: options.OutputOption = None,
    force: options.ForceFlag = False,
    workers: options.WorkersOption = None,
    ray: options.RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Validate profiler dumps, summary events or a verl log. Exits with 1 on a problem."""
    from torchrl_obs.profile.checking import check_profiles
    from torchrl_obs.profile.verl_log import KEYWORDS

    def run() -> "Report":
        with parsing(workers, ray) as where:
            return check_profiles(folder, keywords=keyword or KEYWORDS, **where)

    present_report("check", run, output, force, as_json)
