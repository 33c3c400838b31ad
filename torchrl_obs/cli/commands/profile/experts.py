"""``torchrl-obs profile experts``."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from torchrl_obs.cli import profile_options as options
from torchrl_obs.cli import profiling
from torchrl_obs.cli.screen import tell
from torchrl_obs.cli.startup import keep_arrow_from_pandas

if TYPE_CHECKING:
    from torchrl_obs.profile.experts.load import ExpertLoad


def experts(
    folder: profiling.FolderArgument,
    step: Annotated[
        list[str] | None, typer.Option(metavar="N", help="Only these steps, as in 1,5 or 1-3.")
    ] = None,
    rank: options.RankOption = None,
    role: options.RoleOption = None,
    values: Annotated[
        Literal["auto", "counts", "totals"],
        typer.Option(help="Whether the dumps hold token counts or their running totals."),
    ] = "auto",
    gmm_per_layer: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1000,
            metavar="N",
            help="Grouped multiplications in a layer. Default: what the dumps show, or 3.",
        ),
    ] = None,
    output: profiling.OutputOption = None,
    force: profiling.ForceFlag = False,
    workers: profiling.WorkersOption = None,
    ray: profiling.RayOption = None,
    as_json: options.RowsFlag = False,
    summary: options.SummaryFlag = False,
) -> None:
    """Show the tokens that each expert got, and the imbalance of each layer."""
    from torchrl_obs.cli.views.experts import print_experts, print_summary
    from torchrl_obs.profile.experts.reading import read_experts

    steps, ranks = options.numbers("--step", step), options.numbers("--rank", rank)
    if as_json or output:
        keep_arrow_from_pandas()

    def read() -> "ExpertLoad":
        with profiling.parsing(workers, ray) as where:
            return read_experts(
                folder,
                steps=steps,
                ranks=ranks,
                roles=role or None,
                values=values,
                gmm_per_layer=gmm_per_layer,
                **where,
            )

    show, as_rows = print_summary if summary else print_experts, as_json and not summary
    load = profiling.present("experts", read, show, output, force, as_rows)
    for note in load.notes if as_rows else ():
        tell(note)
