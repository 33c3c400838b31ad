"""Export a run. Each format is a module here, with the ``write`` that its kind calls for."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from torchrl_obs.extras import require_extra
from torchrl_obs.recording.layout import FOLDER, RecordingError
from torchrl_obs.run.export.destination import open_destination

if TYPE_CHECKING:
    from torchrl_obs.run.export.source import Source

Format = Literal["csv", "parquet", "jsonl", "json", "tensorboard", "wandb"]

# These write(source, file). The others are trackers, which write(source, target) the metrics.
FILE_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
}


class Target(NamedTuple):
    """Where an export goes.

    Attributes:
        path: A file, or a tracker's folder. A text format goes to stdout without one.
        force: Replace what is there.
        project: The W&B project.
    """

    format: Format
    path: Path | None = None
    force: bool = False
    project: str | None = None

    @property
    def is_file(self) -> bool:
        return self.format in FILE_FORMATS.values()


def export(source: "Source", target: Target) -> str | None:
    """Write ``source``, and return where it went: a path, a URL, or ``None`` for stdout."""
    recording = (source.run.path / FOLDER).resolve()
    if target.path and Path(os.path.realpath(target.path)).is_relative_to(recording):
        raise RecordingError(f"{target.path} is inside the recording. Export to another place.")
    if target.path and target.path.is_file() and target.path.samefile(source.run.path):
        raise RecordingError(f"{target.path} is the log itself. Export to another place.")
    if target.is_file:
        with open_destination(target.path, target.force) as file:
            import_module(f"{__name__}.{target.format}").write(source, file)
        return str(target.path) if target.path else None
    require_extra(target.format, target.format)
    location: str = import_module(f"{__name__}.{target.format}").write(source, target)
    return location
