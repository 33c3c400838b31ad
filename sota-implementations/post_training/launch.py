"""From a Hydra config to a finished run."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from omegaconf import DictConfig
from tensordict import set_list_to_stack
from torchrl.data import LazyStackStorage, SamplerWithoutReplacement

from post_training.algorithm import Algorithm
from post_training.backends import backend_names, how_to_view, open_backends
from post_training.checkpoints import Progress, TrainingState, list_checkpoints
from post_training.config import check_options, pick_device, round_size
from post_training.console import RewardBar, quiet_libraries, warnings_above_the_bar
from post_training.errors import InputError, RunError
from post_training.halting import explain_halt, load_doctor_options
from post_training.interruption import Interruption
from post_training.learner import Learner
from post_training.loop import Loop
from post_training.policy import load_policy
from post_training.run_dir import claim_run_dir, plan_run
from post_training.source import LocalSource, RoundSource
from post_training.tasks import load_task
from torchrl_obs import TrackedReplayBuffer
from torchrl_obs.extras import require_extra


def launch(algorithm_class: type[Algorithm], cfg: DictConfig) -> None:
    quiet_libraries()
    stop = Interruption()
    try:
        cfg, checkpoint = plan_run(cfg)
        check_options(cfg)
        with set_list_to_stack(True):
            _train(algorithm_class(cfg), cfg, checkpoint, stop)
    except RunError as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        saved = list_checkpoints(Path(cfg.run_dir))
        options = f"run_dir={shlex.quote(cfg.run_dir)} resume=true"
        hint = f" Go on from {saved[-1].name} with {options}" if saved else ""
        print(f"Interrupted.{hint}", file=sys.stderr)
        sys.exit(stop.exit_status)
    if stop.signal:  # The run was ending anyway, but a sweep must not go on to its next job.
        sys.exit(stop.exit_status)


def make_loop(algorithm: Algorithm, cfg: DictConfig, checkpoint: Path | None = None) -> Loop:
    device, doctor = pick_device(cfg.device), load_doctor_options(cfg)
    transformers.set_seed(cfg.seed)
    task = load_task(cfg)
    policy = load_policy(cfg, task.prompts, device, checkpoint)
    learner = Learner(cfg, policy, algorithm)
    buffer = TrackedReplayBuffer(
        storage=LazyStackStorage(round_size(cfg)),
        sampler=SamplerWithoutReplacement(),
    )
    state = TrainingState(policy, learner.optimizer, buffer, Progress())
    if checkpoint is not None:
        state.restore(checkpoint)
    return Loop(cfg, algorithm, task, learner, state, doctor)


@contextmanager
def _enter_mode(cfg: DictConfig, device: torch.device) -> Iterator[type[RoundSource]]:
    """Gives the source of rounds that ``mode`` names, with Ray connected if that needs it."""
    if cfg.mode == "sync":
        yield LocalSource
        return
    try:
        require_extra("ray", "ray")
    except ImportError as error:
        raise InputError(f"mode=async needs Ray. {error}") from error
    from post_training.remote.cluster import connect
    from post_training.remote.source import RaySource

    with connect(cfg, device):
        yield RaySource


def _train(
    algorithm: Algorithm, cfg: DictConfig, checkpoint: Path | None, stop: Interruption
) -> None:
    names = backend_names(cfg)
    if cfg.model.name is None:
        torch.set_num_threads(1)  # More only slow the tiny model down.
    loop = make_loop(algorithm, cfg, checkpoint)
    progress = loop.state.progress
    if progress.rounds >= cfg.train.rounds:
        raise InputError(f"the run has done {progress.rounds} rounds; raise train.rounds to go on")

    with _enter_mode(cfg, loop.state.policy.model.device) as source_class:
        claim_run_dir(cfg, checkpoint)
        with (
            open_backends(names, cfg) as backends,
            RewardBar(cfg.algorithm, progress.rounds, cfg.train.rounds) as bar,
            warnings_above_the_bar(),
        ):
            halted_by = loop.run(source_class, backends, bar, stop)

    print(bar.summary())
    if progress.steps == 0:
        print("Nothing was trained on: no group had rewards that tell its responses apart.")
    if halted_by:
        print(explain_halt(halted_by, progress, Path(cfg.run_dir), checkpoint))
    print(f"Model:  {list_checkpoints(Path(cfg.run_dir))[-1]}")
    for name in names:
        print(f"Curves: {how_to_view(name, cfg.run_dir)}")
    print(f"Run:    torchrl-obs show {shlex.quote(cfg.run_dir)}")
    print(f"Health: torchrl-obs doctor {shlex.quote(cfg.run_dir)}")
