"""Deciding whether a run starts or resumes, and with which options."""

import copy
import shlex
import uuid
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from post_training.backends import backend_names
from post_training.checkpoints import (
    CONFIG_FILE,
    STATE_FILE,
    last_before,
    list_checkpoints,
    saved_halt,
    set_aside_after,
)
from post_training.config import check_all_take_effect
from post_training.errors import InputError
from post_training.rewards import REWARD_OPTIONS

# The reference model is rebuilt from the first two, and steps are counted in the third.
FIXED_ON_RESUME = ["model.name", "seed", "train.gradient_accumulation_steps"]
PATH_OPTIONS = ["model.name", "task.prompts", "doctor_config", *REWARD_OPTIONS]


def plan_run(cfg: DictConfig) -> tuple[DictConfig, Path | None]:
    """The options to run with, and the checkpoint to resume from. Writes nothing."""
    OmegaConf.resolve(cfg)
    hydra = HydraConfig.get()
    sweeping = hydra.mode == RunMode.MULTIRUN
    run_dir = Path(hydra.runtime.output_dir if sweeping else str(cfg.run_dir)).expanduser()
    cfg.run_dir = str(run_dir)
    _make_paths_absolute(cfg)
    checkpoint = _find_checkpoint(cfg.resume, run_dir)
    given = [override.partition("=")[0].lstrip("+~") for override in hydra.overrides.task]
    if checkpoint is not None:
        cfg = _resumed_options(cfg, checkpoint, ["run_dir", "resume", *given])
    if not sweeping:  # A sweep over both modes gives each job the options of both.
        check_all_take_effect(cfg, given)
    is_branch = checkpoint is not None and not _holds(run_dir, checkpoint)
    if is_branch and "logger.wandb_id" not in given:
        cfg.logger.wandb_id = None
    if cfg.logger.wandb_id is None and "wandb" in backend_names(cfg):
        cfg.logger.wandb_id = uuid.uuid4().hex
    return cfg, checkpoint


def claim_run_dir(cfg: DictConfig, checkpoint: Path | None) -> None:
    run_dir = Path(cfg.run_dir)
    try:
        run_dir.mkdir(parents=True, exist_ok=True)
        OmegaConf.save(cfg, run_dir / CONFIG_FILE)
    except OSError as error:
        raise InputError(f"cannot write to run_dir={run_dir}: {error.strerror}") from error
    if checkpoint is not None:
        set_aside_after(checkpoint, run_dir)


def options_to_record(cfg: DictConfig) -> DictConfig:
    """With paths from the working directory, so that they compare and can be shared."""
    cfg = copy.deepcopy(cfg)
    for key in PATH_OPTIONS:
        if (value := OmegaConf.select(cfg, key)) and Path(value).is_relative_to(Path.cwd()):
            OmegaConf.update(cfg, key, str(Path(value).relative_to(Path.cwd())))
    return cfg


def _make_paths_absolute(cfg: DictConfig) -> None:
    """The saved options then work from any folder. Model and module names are left alone."""
    for key in PATH_OPTIONS:
        if value := OmegaConf.select(cfg, key):
            path = str(value).rpartition(":")[0] if key in REWARD_OPTIONS else str(value)
            if path and Path(path).expanduser().exists():
                OmegaConf.update(cfg, key, str(Path(str(value)).expanduser().resolve()))


def _find_checkpoint(resume: bool | str | None, run_dir: Path) -> Path | None:
    saved = list_checkpoints(run_dir)
    if resume is True:
        if not saved:
            raise InputError(f"resume=true, but run_dir={run_dir} holds no checkpoint")
        _refuse_if_halted(saved[-1], run_dir)
        return saved[-1]
    checkpoint = Path(str(resume)).expanduser() if resume else None
    if checkpoint is not None and not (checkpoint / STATE_FILE).is_file():
        raise InputError(f"resume={resume} is not a checkpoint, such as RUN/checkpoints/round-N")
    its_own = checkpoint is not None and _holds(run_dir, checkpoint)
    if (saved or (run_dir / CONFIG_FILE).exists()) and not its_own:
        cure = "continue it with resume=true" if saved else "delete it"
        raise InputError(f"{run_dir} already holds a run: {cure}, or choose another run_dir")
    return checkpoint


def _refuse_if_halted(latest: Path, run_dir: Path) -> None:
    """Its policy is lost, and going back with the same options would only lose it again."""
    if (halt := saved_halt(latest)) is None:
        return
    resumed = OmegaConf.select(OmegaConf.load(latest / CONFIG_FILE), "resume")
    origin = Path(resumed).expanduser() if isinstance(resumed, str) else None
    way_back = "No checkpoint from before that is on disk. Start anew in another run_dir"
    if good := last_before(halt.onset_step, run_dir, origin):
        way_back = f"Go back to before that with resume={shlex.quote(str(good))}"
        way_back += "" if _holds(run_dir, good) else " and another run_dir"
    raise InputError(
        f"resume=true, but the run was halted for {halt.signature} from step {halt.onset_step}. "
        f"{way_back} or go on from the halt with resume={shlex.quote(str(latest))}"
    )


def _holds(run_dir: Path, checkpoint: Path) -> bool:
    return checkpoint.resolve() in map(Path.resolve, list_checkpoints(run_dir))


def _resumed_options(cfg: DictConfig, checkpoint: Path, given: list[str]) -> DictConfig:
    """The checkpoint's options, with those from the command line on top."""
    saved = DictConfig(OmegaConf.load(checkpoint / CONFIG_FILE))
    if saved.algorithm != cfg.algorithm:
        raise InputError(f"{checkpoint} is from {saved.algorithm}; resume it with that recipe")
    saved = DictConfig(OmegaConf.merge(cfg, saved))  # It may be older than some options.
    for key in given:
        old, new = OmegaConf.select(saved, key), OmegaConf.select(cfg, key)
        if key in FIXED_ON_RESUME and old != new:
            raise InputError(f"{key} cannot change on resume: the checkpoint has {old}")
        OmegaConf.update(saved, key, new, merge=False)
    return saved
