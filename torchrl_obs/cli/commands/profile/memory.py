"""``torchrl-obs profile memory``."""

from typing import TYPE_CHECKING

from torchrl_obs.cli import profile_options as options
from torchrl_obs.cli.profiling import parsing, present
from torchrl_obs.cli.startup import keep_arrow_from_pandas

if TYPE_CHECKING:
    from torchrl_obs.profile.memory.profile import MemoryProfile


def memory(
    folder: options.FolderArgument,
    rank: options.RankOption = None,
    role: options.RoleOption = None,
    output: options.OutputOption = None,
    force: options.ForceFlag = False,
    workers: options.WorkersOption = None,
    ray: options.RayOption = None,
    as_json: options.RowsFlag = False,
    analysis: options.AnalysisFlag = False,
) -> None:
    """Show each device's memory over time, its peak, and what was live at the peak."""
    from torchrl_obs.cli.views.profile_memory import print_memory
    from torchrl_obs.profile.memory.reading import read_memory

    ranks = options.numbers("--rank", rank)
    keep_arrow_from_pandas()

    def read() -> "MemoryProfile":
        with parsing(workers, ray) as where:
            return read_memory(folder, ranks=ranks, roles=role or None, **where)

    present("memory", read, print_memory, output, force, as_json, analysis)
