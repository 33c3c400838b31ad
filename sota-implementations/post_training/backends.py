"""The TorchRL loggers that ``logger.backend`` names."""

import importlib.util
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig
from torchrl.record.loggers import CSVLogger, TensorboardLogger, WandbLogger

from post_training.errors import InputError

HOW_TO_VIEW = {
    "tensorboard": "tensorboard --logdir {}\n        http://localhost:6006/#custom_scalars",
    "wandb": "W&B files are in {}; upload an offline run with `wandb sync`",
    "csv": "one file for each curve in {}",
}


def backend_names(cfg: DictConfig) -> list[str]:
    given = cfg.logger.backend
    names = list(dict.fromkeys(map(str, given if isinstance(given, ListConfig) else [given])))
    for name in names:
        if name not in HOW_TO_VIEW:
            raise InputError(f"logger.backend takes {', '.join(HOW_TO_VIEW)} or a list, not {name}")
        if importlib.util.find_spec(name) is None:
            raise InputError(f"logger.backend={name} needs: pip install '.[{name}]' in a clone")
    return names


@contextmanager
def open_backends(names: list[str], cfg: DictConfig) -> Iterator[list[Any]]:
    """Each backend writes to ``run_dir/<name>``, and is closed however the block ends."""
    with ExitStack() as stack:
        yield [stack.enter_context(closing(_open(name, cfg))) for name in names]


def how_to_view(name: str, run_dir: str) -> str:
    return HOW_TO_VIEW[name].format(shlex.quote(os.path.join(run_dir, name)))


def _open(name: str, cfg: DictConfig) -> Any:
    if name == "wandb":
        for variable in "WANDB_CACHE_DIR", "WANDB_DATA_DIR":  # Else they are in the home folder.
            os.environ.setdefault(variable, str(Path(cfg.run_dir, name).resolve()))
        return WandbLogger(
            Path(cfg.run_dir).resolve().name,
            save_dir=Path(cfg.run_dir).resolve(),  # W&B writes from a process of its own.
            project=cfg.logger.wandb_project,
            id=str(cfg.logger.wandb_id),
            settings={"quiet": True},
        )
    return {"tensorboard": TensorboardLogger, "csv": CSVLogger}[name](name, log_dir=cfg.run_dir)
