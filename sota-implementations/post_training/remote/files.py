"""The code and data that collectors need, and that no installed package holds."""

import copy
import importlib.util
import os
import shutil
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from post_training.errors import InputError

# The second holds the code of a model that is loaded with trust_remote_code.
PACKAGES = ["post_training", "transformers_modules"]
# Apart, since two reward files from different folders may have the same name.
REWARD_PLACES = {"task.reward": ".", "task.eval_reward": "task.eval_reward"}


def import_roots() -> list[str]:
    """``PYTHONPATH`` for an actor that sees the trainer's files."""
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [str(package.parent) for package in _packages()] + list(filter(None, inherited))


def stage_files(cfg: DictConfig, folder: Path) -> None:
    """Fill the folder that Ray copies to each node, as the collectors' working directory."""
    for package in _packages():
        _copy_source(package, folder / package.name)
    for option, place in REWARD_PLACES.items():
        if spec := OmegaConf.select(cfg, option):
            _copy_reward(Path(spec.rpartition(":")[0]), folder, place)
    for name in cfg.ray.files:
        _copy_data(Path(str(name)), folder)


def options_for_collectors(cfg: DictConfig) -> DictConfig:
    """On a cluster, the reward files are the staged ones."""
    cfg = copy.deepcopy(cfg)
    for option, place in REWARD_PLACES.items():
        spec = OmegaConf.select(cfg, option)
        if cfg.ray.address is not None and spec and ".py:" in spec:
            OmegaConf.update(cfg, option, str(Path(place, Path(spec).name)))
    return cfg


def _packages() -> list[Path]:
    specs = map(importlib.util.find_spec, PACKAGES)
    return [Path(spec.origin).parent for spec in specs if spec and spec.origin]


def _copy_reward(origin: Path, folder: Path, place: str) -> None:
    """Not its whole folder: that may well hold runs, models and secrets."""
    if origin.suffix == ".py":
        _copy_source(origin.parent, folder / place)
    elif (top := Path(origin.name.partition(".")[0])).is_dir():
        _copy_source(Path(), folder)
        _copy_source(top, folder / top)  # It may have no __init__.py.
    elif top.with_suffix(".py").is_file():
        _copy_source(Path(), folder)


def _copy_source(source: Path, target: Path) -> None:
    """The folder's Python files, and the packages in it."""
    target.mkdir(exist_ok=True)
    for file in filter(Path.is_file, source.glob("*.py")):
        shutil.copyfile(file, target / file.name)
    for marker in source.glob("*/__init__.py"):
        _copy_source(marker.parent, target / marker.parent.name)


def _copy_data(path: Path, folder: Path) -> None:
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"ray.files takes paths inside the working directory, not {path}")
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    try:
        if path.is_dir():
            shutil.copytree(path, folder / path, dirs_exist_ok=True)
        else:
            shutil.copyfile(path, folder / path)
    except OSError as error:
        raise InputError(f"ray.files: cannot copy {path}: {error.strerror or error}") from error
