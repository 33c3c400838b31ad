"""``torchrl-obs profile memory``."""

from typing import TYPE_CHECKING

from torchrl_obs.cli import profile_options as options
from torchrl_obs.cli import profiling
from torchrl_obs.cli.screen import tell
from torchrl_obs.cli.startup import keep_arrow_from_pandas

if TYPE_CHECKING:
    from torchrl_obs.profile.memory.profile import MemoryProfile


def memory(
    folder: profiling.FolderArgument,
    rank: options.RankOption = None,
    role: options.RoleOption = None,
    output: profiling.OutputOption = None,
    force: profiling.ForceFlag = False,
    workers: profiling.WorkersOption = None,
    ray: profiling.RayOption = None,
    as_json: options.RowsFlag = False,
    summary: options.SummaryFlag = False,
) -> None:
    """Show each device's memory over time, its peak, and what was live at the peak."""
    from torchrl_obs.cli.views.memory import print_memory, print_summary
    from torchrl_obs.profile.memory.reading import read_memory

    ranks = options.numbers("--rank", rank)
    keep_arrow_from_pandas()

    def read() -> "MemoryProfile":
        with profiling.parsing(workers, ray) as where:
            return read_memory(folder, ranks=ranks, roles=role or None, **where)

    show, as_rows = print_summary if summary else print_memory, as_json and not summary
    profile = profiling.present("memory", read, show, output, force, as_rows)
    for note in profile.notes if as_rows else ():
        tell(note)
