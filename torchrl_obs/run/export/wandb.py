"""A new Weights & Biases run, whose own ``Step`` is the training step."""

from contextlib import suppress
from pathlib import Path

import wandb
from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

from torchrl_obs.importers.wandb_offline.records import records
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.export import Target
from torchrl_obs.run.export.destination import make_folder
from torchrl_obs.run.export.source import Source
from torchrl_obs.run.summary import run_name
from torchrl_obs.text import printable

_RESERVED = ("_step", "_timestamp", "_runtime", "_wandb")


def write(source: Source, target: Target) -> str:
    if target.path:
        if printable(str(target.path.absolute())) != str(target.path.absolute()):
            raise RecordingError(f"W&B cannot write to {target.path}. Choose a plainer name.")
        make_folder(target.path)  # W&B would quietly fall back to a temporary folder.
    name, config = printable(run_name(source.run)), source.run.config
    try:
        # This machine's load, code and console say nothing about the run.
        settings = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            silent=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        with wandb.init(
            project=target.project,
            name=name,
            config=config,
            dir=target.path and target.path.absolute(),
            settings=settings,
        ) as copy:
            if copy.disabled:
                raise RecordingError("Nothing was exported, because WANDB_MODE is 'disabled'.")
            count = 0
            for step in source.steps():
                row = {f"{k}_value" if k in _RESERVED else k: v for k, v in step.metrics.items()}
                time = {} if step.wall_time is None else {"_timestamp": step.wall_time}
                copy.log(row | time, step=step.number, commit=True)
                count += 1
            folder, address = Path(copy.dir).parent, None if copy.offline else copy.url
    except (wandb.Error, ValueError) as error:  # Its settings raise ValueError.
        raise RecordingError(f"W&B refused the export: {error}") from None
    if not address:
        _check_written(folder, count)
    return address or str(folder)


def _check_written(folder: Path, steps: int) -> None:
    """W&B says nothing when it cannot write its file."""
    found = 0
    with suppress(RecordingError):
        for path in folder.glob("*.wandb"):
            for record in records(path, lambda problem: None):
                found += Record.FromString(record).HasField("history")
    if found < steps:
        raise RecordingError(f"W&B wrote {found} of {steps} steps to {folder}. Is the disk full?")
