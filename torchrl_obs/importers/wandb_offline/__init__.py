"""A W&B run on disk: ``run-<id>.wandb``, or the folder that holds it. Needs the ``wandb`` extra.

- Offline and online runs both leave this file. Nothing is sent anywhere, and no run is started.
- Each metric is read against the x axis that the run defined for it: TorchRL's ``<parent>/step``,
  TRL's ``train/global_step``, and otherwise W&B's own step. A row without its axis takes the axis's
  latest value, or 0 before the first. An axis that is missing, or is not in whole numbers, is
  reported and W&B's step is used.
- Where ``train/global_step`` goes back, a new attempt starts.
- The config is read, and the exit code gives the status: 0 is ``finished``, 255 (Ctrl-C) is
  ``cancelled``, and any other ``failed``. With none the status is unknown.
- Checksums are verified. Damage costs the rest of its 32 KiB block, and is reported. W&B holds its
  latest records in memory, so a live or killed run may lack them.
- Only version 0 of the file format is read. Another is refused by its number.
- Text, tables, media and system metrics are passed over, as is a record of more than 64 MiB.
"""

from pathlib import Path

from torchrl_obs.extras import require_extra
from torchrl_obs.importers.base import Source
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.wandb_offline.records import SIGNATURE

FORMAT = "a .wandb run"


def recognises(source: Source) -> bool:
    return _run_file(source) is not None


def read(source: Source) -> Log:
    require_extra("wandb", "wandb")
    from torchrl_obs.importers.wandb_offline.run import read_run

    return read_run(_run_file(source) or source.path)


def _run_file(source: Source) -> Path | None:
    """A folder with several of them is no run. The search lists each."""
    if source.head.startswith(SIGNATURE):
        return source.path
    paths = [source.path / name for name in source.entries] or [source.path]
    named = (path for path in paths if path.suffix.lower() == ".wandb" and path.name[0] != ".")
    files = [path for path in named if path.is_file()]
    return files[0] if len(files) == 1 else None
