"""``torchrl-obs profile experts``."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from torchrl_obs.cli import profile_options as options
from torchrl_obs.cli.profiling import parsing, present
from torchrl_obs.cli.startup import keep_arrow_from_pandas

if TYPE_CHECKING:
    from torchrl_obs.profile.experts.load import ExpertLoad


def experts(
    folder: options.FolderArgument,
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
        int, typer.Option(min=1, metavar="N", help="Grouped multiplications in a layer.")
    ] = 3,
    output: options.OutputOption = None,
    force: options.ForceFlag = False,
    workers: options.WorkersOption = None,
    ray: options.RayOption = None,
    as_json: options.RowsFlag = False,
    analysis: options.AnalysisFlag = False,
) -> None:
    """Show the tokens that each expert got, and the imbalance of each layer."""
    from torchrl_obs.cli.views.profile_experts import print_experts
    from torchrl_obs.profile.experts.reading import read_experts

    steps, ranks = options.numbers("--step", step), options.numbers("--rank", rank)
    if as_json or output:
        keep_arrow_from_pandas()

    def read() -> "ExpertLoad":
        with parsing(workers, ray) as where:
            return read_experts(
                folder,
                steps=steps,
                ranks=ranks,
                roles=role or None,
                values=values,
                gmm_per_layer=gmm_per_layer,
                **where,
            )

    present("experts", read, print_experts, output, force, as_json, analysis)
