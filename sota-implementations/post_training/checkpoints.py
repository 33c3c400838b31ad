"""A checkpoint is a ``from_pretrained`` folder that also holds the config and the loop's state."""

import os
import random
import shutil
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf
from torchrl.data import ReplayBuffer

from post_training.policy import Policy
from torchrl_obs import diagnose
from torchrl_obs.doctor.findings import Finding
from torchrl_obs.guard import Guard

CONFIG_FILE, STATE_FILE = "config.yaml", "training_state.pt"
# The doctor needs about this many values of a curve after an onset to tell it from noise.
ROUNDS_TO_SEE_A_FAILURE = 20


@dataclass
class Progress:
    rounds: int = 0
    groups: int = 0
    """Prompts drawn so far."""
    steps: int = 0
    """Finished micro-batches: the x axis of every curve."""
    policy_version: int = 0
    rollouts_read: int = 0


class Halt(NamedTuple):
    signature: str
    onset_step: int


@dataclass
class TrainingState:
    """Everything that a resumed run needs in order to go on as if it had never stopped."""

    policy: Policy
    optimizer: torch.optim.Optimizer
    buffer: ReplayBuffer
    progress: Progress

    def save(self, cfg: DictConfig, halted_by: Finding | None = None) -> Path:
        """Write a checkpoint, whole or not at all."""
        folder = Path(cfg.run_dir) / "checkpoints"
        unfinished = folder / "unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        self.policy.model.save_pretrained(unfinished)
        self.policy.tokenizer.save_pretrained(unfinished)
        OmegaConf.save(cfg, unfinished / CONFIG_FILE)
        state = {
            "optimizer": self.optimizer.state_dict()["state"],
            "buffer": self.buffer.state_dict(),
            "progress": asdict(self.progress),
            "rng": _rng_state(self.policy.model.device),
            "halt": halted_by and Halt(halted_by.signature, int(halted_by.onset_step))._asdict(),
        }
        torch.save(state, unfinished / STATE_FILE)
        for file in unfinished.glob("*.*"):
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        return unfinished.rename(folder / f"round-{self.progress.rounds:06d}")

    def restore(self, checkpoint: Path) -> None:
        """Load all but the weights, which ``load_policy`` reads."""
        state = torch.load(checkpoint / STATE_FILE, map_location="cpu")
        # The learning rate stays as configured, so that a resume can change it.
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["optimizer"]})
        self.buffer.load_state_dict(state["buffer"])
        self.progress = Progress(**state["progress"])
        _set_rng_state(state["rng"], self.policy.model.device)


def list_checkpoints(run_dir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(run_dir.glob("checkpoints/round-*"))


def delete_old_checkpoints(cfg: DictConfig) -> None:
    """All but the newest, and those that a run which has gone wrong would go back to."""
    saved = list_checkpoints(Path(cfg.run_dir))
    old = set(saved[: -cfg.checkpoint.keep])
    if cfg.halt:
        old -= _before_unseen_failures(saved)
    spared = _last_before_each_failure(cfg) if old else set()
    for checkpoint in old:
        if checkpoint.name not in spared:
            shutil.rmtree(checkpoint)


def saved_step(checkpoint: Path) -> int:
    return Progress(**_peek(checkpoint)["progress"]).steps


def saved_halt(checkpoint: Path) -> Halt | None:
    """What the run was halted for, if this is the checkpoint of a halt."""
    return Halt(**halt) if (halt := _peek(checkpoint).get("halt")) else None


def last_before(step: int, run_dir: Path, resumed_from: Path | None) -> Path | None:
    """The run's last checkpoint before a step, or else the one that it branched off."""
    newest_first = [*reversed(list_checkpoints(run_dir)), resumed_from]
    return next((c for c in newest_first if c and c.exists() and saved_step(c) < step), None)


def set_aside_after(checkpoint: Path, run_dir: Path) -> None:
    """After a roll-back, later checkpoints must be neither resumed from nor overwritten."""
    prefix = time.strftime("abandoned-%Y%m%d-%H%M%S-")
    for later in list_checkpoints(run_dir):
        if later.name > checkpoint.resolve().name:
            later.rename(later.with_name(prefix + later.name))


def _peek(checkpoint: Path) -> Any:
    """Mapped, so that the optimizer's tensors are not read."""
    return torch.load(checkpoint / STATE_FILE, map_location="cpu", mmap=True)


def _before_unseen_failures(saved: list[Path]) -> set[Path]:
    """The first of this stretch of rounds and of the last, so that one is always old enough."""
    first: dict[int, Path] = {}
    for checkpoint in saved:
        rounds = int(checkpoint.name.removeprefix("round-"))
        first.setdefault((rounds - 1) // ROUNDS_TO_SEE_A_FAILURE, checkpoint)
    return {checkpoint for stretch, checkpoint in first.items() if stretch >= max(first) - 1}


def _last_before_each_failure(cfg: DictConfig) -> set[str]:
    with Guard()("which checkpoints predate a failure", "Old ones are deleted as usual."):
        ongoing = [f for f in diagnose(cfg.run_dir, cfg.doctor_config) if f.end_step is None]
        return {Path(f.checkpoint["message"]).name for f in ongoing if f.checkpoint}
    return set()


def _rng_state(device: torch.device) -> dict[str, Any]:
    numpy: Any = np.random.get_state()
    state = {
        "python": random.getstate(),
        "numpy": (numpy[0], numpy[1].tolist(), *numpy[2:]),
        "cpu": torch.get_rng_state(),
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def _set_rng_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)
