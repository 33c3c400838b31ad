"""Time the logger over Ray and over two gloo ranks, beside plain code, and print a Markdown table.

Run it alone on the machine: ``python benchmarks/distributed.py``.
"""

import os
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import baseline
import ray
import torch
from logger import VERSION, median_call_ms, print_race, print_row, rollouts, tensorboard
from torch import distributed
from torchrl.data import LazyStackStorage, RayReplayBuffer, ReplayBuffer
from torchrl.objectives.llm import GRPOLossOutput
from torchrl.record.loggers import TensorboardLogger

from torchrl_obs import PostTrainingLogger, TrackedReplayBuffer

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))

from local_ray import ray_environment

METRICS = {f"actor/metric_{index}": index / 7 for index in range(40)}


def remote_buffers(cleanup: ExitStack) -> None:
    contents, batch = rollouts(64), rollouts(32)
    plain, tracked = (
        RayReplayBuffer(
            replay_buffer_cls=kind, storage=LazyStackStorage(64), remote_config={"num_cpus": 0}
        )
        for kind in (ReplayBuffer, TrackedReplayBuffer)
    )
    writes = lambda: plain.extend(contents), lambda: tracked.extend(contents)
    for write in writes:
        write()
    loss = GRPOLossOutput(**{name: torch.rand(()) for name in GRPOLossOutput.__expected_keys__})
    backend, obs = tensorboard(cleanup), PostTrainingLogger(tensorboard(cleanup), strict=True)

    def ours() -> None:
        obs.log_training_step(loss, 1, grad_norm=1.0)
        obs.log_collection_step(batch, replay_buffer=tracked, policy_version=VERSION)

    print_race(
        "Recipe step over Ray, 64 rows held",
        (lambda: baseline.recipe_step(backend, plain, batch, loss, VERSION, 1), ours),
    )
    print_race("Write of 64 rows over Ray, tracked against plain", writes)


def from_an_actor(cleanup: ExitStack) -> None:
    @ray.remote
    def measure(logger: Any) -> float:
        return median_call_ms(lambda: logger.log_metrics(METRICS, 1), lambda: time.sleep(0.01))

    folder = cleanup.enter_context(tempfile.TemporaryDirectory())
    service = TensorboardLogger("run", folder, service_backend="ray")
    plain = ray.get(measure.remote(service.client()))
    service.shutdown()
    with PostTrainingLogger(tensorboard(cleanup), strict=True) as obs:
        ours = ray.get(measure.remote(obs.handle()))
    print_row("40 scalars from an actor, against TorchRL's Ray logger", plain, ours)


def one_rank(rank: int, server: socket.socket) -> None:
    torch.set_num_threads(1)
    host, port = server.getsockname()
    listening = server.detach() if rank == 0 else None
    store = distributed.TCPStore(host, port, 2, rank == 0, master_listen_fd=listening)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    loss = {f"term_{index}": torch.rand(()) for index in range(10)}
    steps = iter(range(1, 10**6))

    def plain() -> None:
        metrics = {}
        for name, value in loss.items():
            distributed.all_reduce(total := value.clone())
            metrics[name] = float(total) / 2
        if rank == 0:
            backend.log_metrics(metrics, step=1)

    def pause() -> None:
        time.sleep(0.005)
        distributed.barrier()

    with ExitStack() as cleanup, PostTrainingLogger(tensorboard(cleanup), strict=True) as obs:
        backend = tensorboard(cleanup)
        theirs = median_call_ms(plain, pause)
        ours = median_call_ms(lambda: obs.log_training_step(loss, next(steps)), pause)
    time.sleep(rank)
    print_row(f"10 loss fields over 2 ranks, against all_reduce: rank {rank}", theirs, ours)


def main() -> None:
    torch.manual_seed(0)
    print("| Work | Plain code | torchrl_obs | Ratio |\n|---|--:|--:|--:|")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with socket.create_server(("127.0.0.1", 0)) as server:
        torch.multiprocessing.spawn(one_rank, (server,), nprocs=2)
    with ExitStack() as cleanup:
        os.environ.update(ray_environment(cleanup.enter_context(tempfile.TemporaryDirectory())))
        ray.init(
            num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False
        )
        cleanup.callback(ray.shutdown)
        remote_buffers(cleanup)
        from_an_actor(cleanup)


if __name__ == "__main__":
    main()
