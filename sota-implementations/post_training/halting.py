"""The options of the doctor's live checks, and what to tell a user whose run it has halted."""

import dataclasses
import shlex
from pathlib import Path
from typing import Literal, NamedTuple

from omegaconf import DictConfig

from post_training.checkpoints import Progress, last_before, saved_step
from post_training.errors import InputError
from torchrl_obs import HaltPolicy
from torchrl_obs.doctor.config import Config, ConfigError, load_config
from torchrl_obs.doctor.findings import Finding
from torchrl_obs.text import printable


class DoctorOptions(NamedTuple):
    halt: HaltPolicy | Literal[False]
    config: Config


def load_doctor_options(cfg: DictConfig) -> DoctorOptions:
    """``halt_policy.*`` goes on top of the ``[halt]`` table in ``doctor_config``."""
    given = {str(name): value for name, value in cfg.halt_policy.items() if value is not None}
    try:
        config = load_config(cfg.doctor_config)
        policy = dataclasses.replace(config.halt, **given)
    except ConfigError as error:
        raise InputError(f"doctor_config: {error}") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"halt_policy: {error}") from error
    return DoctorOptions(policy if cfg.halt else False, config)


def explain_halt(
    finding: Finding, progress: Progress, run_dir: Path, resumed_from: Path | None
) -> str:
    lines = [f"Halted after round {progress.rounds}, at step {progress.steps}, for {finding}"]
    lines += [f"  - {action}" for action in finding.actions]
    if checkpoint := last_before(finding.onset_step, run_dir, resumed_from):
        lines.append(
            f"The last checkpoint before the onset is of step {saved_step(checkpoint)}. "
            f"Go back to it with resume={shlex.quote(str(checkpoint))}"
        )
    else:
        lines.append("No checkpoint from before the onset is on disk.")
    return "\n".join(map(printable, lines))
