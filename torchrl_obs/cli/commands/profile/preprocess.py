"""``torchrl-obs profile preprocess``."""

from typing import TYPE_CHECKING, Annotated

import typer

from torchrl_obs.cli import profile_options as options
from torchrl_obs.cli.inputs import JsonFlag
from torchrl_obs.cli.profiling import parsing, present_report

if TYPE_CHECKING:
    from torchrl_obs.profile.report import Report


def preprocess(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder of raw Ascend captures.")],
    output: options.OutputOption = None,
    force: options.ForceFlag = False,
    workers: Annotated[
        int, typer.Option(min=1, metavar="N", help="Captures that are analysed at once.")
    ] = 1,
    ray: options.RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run torch_npu's analysis on each raw Ascend capture. Exits with 1 if one fails."""
    from torchrl_obs.profile.preprocessing import preprocess_captures

    def run() -> "Report":
        with parsing(workers, ray) as where:
            return preprocess_captures(folder, **where)

    present_report("preprocess", run, output, force, as_json)
