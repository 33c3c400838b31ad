"""Starting Ray on this machine, or joining a cluster."""

import logging
import math
import os
import secrets
import signal
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
import torch
from omegaconf import DictConfig
from ray._private import ray_constants

from post_training.errors import InputError
from post_training.remote.files import import_roots, stage_files

CONNECT_TIMEOUT_S = 10


def collector_resources(cfg: DictConfig, trainer_device: torch.device) -> dict[str, float]:
    gpus = cfg.ray.gpus_per_collector
    return {
        "num_cpus": cfg.ray.cpus_per_collector,
        "num_gpus": int(trainer_device.type == "cuda") if gpus is None else gpus,
    }


@contextmanager
def connect(cfg: DictConfig, trainer_device: torch.device) -> Iterator[None]:
    """On leaving, a Ray that was started here has stopped. A cluster goes on."""
    with tempfile.TemporaryDirectory(prefix="post-training-") as scratch:
        try:
            if cfg.ray.address is None:
                _start_here(cfg, collector_resources(cfg, trainer_device), Path(scratch))
            else:
                _join(cfg, Path(scratch))
            # Outside the loop, SIGTERM then acts as Ctrl-C. Ray's own handler aborts the process in
            # mid-cleanup, and the default one leaves some of Ray's processes running.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _start_here(cfg: DictConfig, resources: dict[str, float], home: Path) -> None:
    collectors, gpus = cfg.ray.collectors, torch.cuda.device_count()
    if (needed := math.ceil(collectors * resources["num_gpus"])) > gpus:
        raise InputError(
            f"the collectors need {needed} GPUs and this machine has {gpus}; "
            "lower ray.collectors or ray.gpus_per_collector, which may be a fraction"
        )
    # Even with usage statistics off, Ray asks metadata addresses which cloud it is on, unless
    # this file is in its home folder. So it gets a home of its own, and actors get ours back.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    for_actors = {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(import_roots())}
    for_ray = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # On any system, this means loopback.
    }
    # Ray would keep its token in a file, which the two homes do not share.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())
    # Our own process read the loopback variable when TorchRL imported Ray.
    with patch.dict(os.environ, for_ray), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        _init(
            "local",
            num_cpus=collectors * resources["num_cpus"],
            include_dashboard=False,
            runtime_env={"env_vars": for_actors},
        )


def _join(cfg: DictConfig, scratch: Path) -> None:
    address = str(cfg.ray.address)
    if address != "auto":
        _check_reachable(address)
    stage_files(cfg, scratch)
    try:
        # One try, not twenty of 40 seconds each, in case the port is that of something else.
        with patch.dict(os.environ, RAY_gcs_server_port_wait_time_s="1"):
            _init(address, runtime_env={"working_dir": str(scratch)})
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error.__cause__ or error).partition(" Last connection error")[0]
        raise InputError(f"cannot join ray.address={address}: {cause}") from error


def _init(address: str, **options: Any) -> None:
    ray.init(address, logging_level=logging.WARNING, **options)


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(f"ray.address must be the head node's host:port, or auto, not {address}")
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise InputError(
            f"cannot reach ray.address={address}: {error.strerror or error}"
        ) from error
