"""``torchrl-obs profile timeline``."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from torchrl_obs.cli import profile_options as options
from torchrl_obs.cli.profiling import parsing, present
from torchrl_obs.cli.screen import progress, tell
from torchrl_obs.run.export.destination import open_destination

if TYPE_CHECKING:
    from torchrl_obs.profile.timeline.timeline import Timeline


def timeline(
    folder: options.FolderArgument,
    rank: options.RankOption = None,
    role: options.RoleOption = None,
    output: options.OutputOption = None,
    perfetto: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write all events as one .json or .json.gz trace."),
    ] = None,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Operators to print.")] = 15,
    force: options.ForceFlag = False,
    workers: options.WorkersOption = None,
    ray: options.RayOption = None,
    as_json: options.RowsFlag = False,
    analysis: options.AnalysisFlag = False,
) -> None:
    """Show when each rank ran, which one is slow, and where the time went.

    Reads Torch Profiler, MSTX (Ascend) and NVTX (Nsight Systems) traces.
    """
    from torchrl_obs.cli.views.profile_timeline import print_timeline
    from torchrl_obs.profile.timeline.timeline import read_timeline

    ranks = options.numbers("--rank", rank)
    if perfetto and perfetto == output:
        raise typer.BadParameter("--output and --perfetto name the same file")

    def read() -> "Timeline":
        is_page = output and output.suffix == ".html"
        with parsing(workers, ray, _prepare_page if is_page else None) as where:
            return read_timeline(folder, ranks=ranks, roles=role or None, **where)

    show = partial(print_timeline, top=top)
    with ExitStack() as stack:
        merged = perfetto and stack.enter_context(open_destination(perfetto.expanduser(), force))
        result = present("timeline", read, show, output, force, as_json, analysis)
        if perfetto and merged:
            _merge(result, merged, is_gzipped=perfetto.suffix == ".gz")
    if perfetto:
        tell(f"Wrote {perfetto}")


def _prepare_page() -> None:
    from torchrl_obs.web.assets import assets
    from torchrl_obs.web.render import prepare

    prepare("base.html", "profile/timeline.html", "profile/timeline_body.html")
    assets()


def _merge(timeline: "Timeline", file: BinaryIO, is_gzipped: bool) -> None:
    from isal import igzip

    from torchrl_obs.profile.timeline.perfetto import write_perfetto

    with ExitStack() as stack:
        if is_gzipped:
            file = stack.enter_context(igzip.open(file, "wb", compresslevel=1))
        write_perfetto(timeline, file, stack.enter_context(progress("Merging")))
