"""The trainer's side of ``mode=async``: which collector makes which round, with which weights.

Collectors take the rounds in turn, and a round is asked for ``ray.rounds_ahead`` rounds before it
is trained on. That bounds staleness, and makes it the same however fast each process is.
"""

from __future__ import annotations

import itertools
import time
from collections import deque
from contextlib import ExitStack
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from torchrl.data import RayReplayBuffer

from post_training.config import round_size
from post_training.errors import RunError
from post_training.remote.buffer import RoundBuffer
from post_training.remote.cluster import collector_resources
from post_training.remote.collector import Parcel, RemoteCollector, copy_weights, pack_policy
from post_training.remote.failures import explain_failure
from post_training.remote.files import options_for_collectors
from post_training.sampler import Round
from post_training.source import RoundSource

FLUSH_TIMEOUT_S = 5


class Request(NamedTuple):
    collector: RemoteCollector
    steps: list[ray.ObjectRef[Any]]
    """Loading weights, if there are new ones, and then making the round."""


class RaySource(RoundSource):
    def start(self, cleanup: ExitStack) -> None:
        options = self.cfg.ray
        self.ahead = options.collectors if options.rounds_ahead is None else options.rounds_ahead
        self.requests: deque[Request] = deque()
        self.latencies: deque[float] = deque()
        # What new rounds are sampled with. The first weights come with the model itself.
        self.version = self.state.progress.policy_version
        self.weights: Any = None
        with self.obs.phase("start"):
            self._start_buffer(cleanup)
            collectors = self._start_collectors(cleanup)
        self.turns = itertools.cycle(collectors)
        self.held_version = dict.fromkeys(collectors, self.version)

    def next_round(self) -> Round:
        cfg, progress, buffer = self.cfg, self.state.progress, self.buffer.client()
        with self.obs.phase("read_buffer"), explain_failure("the buffer"):
            buffer.drop_before(progress.groups)
        self._request_rounds()
        collector, steps = self.requests.popleft()
        with self.obs.phase("wait_for_rollouts"), explain_failure(collector.name):
            reward_mean = ray.get(steps)[-1]
        while self.latencies:
            self.obs.log_weight_sync(self.latencies.popleft())
        with self.obs.phase("read_buffer"), explain_failure("the buffer"):
            selected = buffer.read_before(progress.groups + cfg.rollout.prompts_per_round)
        return Round(selected, reward_mean)

    def _request_rounds(self) -> None:
        cfg, progress, began = self.cfg, self.state.progress, time.perf_counter()
        wanted = min(1 + self.ahead, cfg.train.rounds - progress.rounds) - len(self.requests)
        due = progress.rounds % cfg.ray.weight_sync_every == 0
        if wanted and due and self.version != progress.policy_version:
            with self.obs.phase("publish_weights"):
                self.weights = ray.put(copy_weights(self.state.policy))
            self.version = progress.policy_version
        for collector in itertools.islice(self.turns, wanted):
            steps: list[ray.ObjectRef[Any]] = []
            if self.held_version[collector] != self.version:
                self.held_version[collector] = self.version
                steps.append(loaded := collector.send_weights(self.weights))
                loaded.future().add_done_callback(
                    lambda _: self.latencies.append(time.perf_counter() - began)
                )
            steps.append(collector.request_round(self.version))
            self.requests.append(Request(collector, steps))

    def _start_buffer(self, cleanup: ExitStack) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        self.buffer = RayReplayBuffer(
            replay_buffer_cls=RoundBuffer,
            capacity=(1 + self.ahead) * round_size(self.cfg),
            write_count=self.state.buffer.write_count,
            remote_config={"num_cpus": 0, "scheduling_strategy": here},
        )
        cleanup.callback(self.buffer.close)

    def _start_collectors(self, cleanup: ExitStack) -> list[RemoteCollector]:
        options, policy = self.cfg.ray, self.state.policy
        resources = collector_resources(self.cfg, policy.model.device)
        packed_policy = ray.put(pack_policy(policy))
        algorithm = type(self.algorithm)(options_for_collectors(self.cfg))
        collectors = []
        for turn in range(options.collectors):
            name = f"collector-{turn}"
            parcel = Parcel(
                algorithm,
                self.task.prompts,
                packed_policy,
                self.state.progress.groups,
                turn,
                self.obs.handle(name=name),
                self.buffer.client(),
            )
            collectors.append(collector := RemoteCollector(name, parcel, resources))
            cleanup.callback(collector.kill)

        deadline = time.monotonic() + options.start_timeout_s
        for collector in collectors:
            started = collector.request_start()
            if not ray.wait([started], timeout=max(0, deadline - time.monotonic()))[0]:
                raise RunError(
                    f"{collector.name} did not start within ray.start_timeout_s="
                    f"{options.start_timeout_s}. Each collector needs {resources['num_cpus']} CPUs "
                    f"and {resources['num_gpus']} GPUs; `ray status` shows what is free"
                )
            with explain_failure(collector.name):
                ray.get(started)
        cleanup.callback(_flush, collectors)
        return collectors


def _flush(collectors: list[RemoteCollector]) -> None:
    """Wait for what they have logged, but not long: after a failure some are busy or dead."""
    flushes = [collector.request_flush() for collector in collectors]
    ray.wait(flushes, num_returns=len(flushes), timeout=FLUSH_TIMEOUT_S)
