"""A ``RayLLMCollector`` whose calls do not block, and what they run in its actor."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import ray
import torch
import transformers
from tensordict import TensorDict, TensorDictBase, set_list_to_stack
from torchrl.collectors.llm import LLMCollector, RayLLMCollector

from post_training.algorithm import Algorithm
from post_training.console import quiet_libraries
from post_training.policy import Policy
from post_training.prompts import Prompt
from post_training.sampler import Sampler, collector_options
from post_training.tasks import with_rewards

# With no limit, TorchRL turns any exception in the actor into a TypeError of its own.
ENDLESS_ROUNDS = 10**9
# Nothing reads these, and sending a rollout takes time for each tensor in it, however small.
ENV_BOOKKEEPING = [
    *("done", "terminated", "truncated", "is_init", "step_count", "policy_version"),
    *(("next", key) for key in ("terminated", "truncated", "is_init", "group_id", "prompt_index")),
]

Result = TypeVar("Result")


@dataclass(frozen=True)
class Parcel:
    """All that a collector needs, since its node may see none of the trainer's files."""

    algorithm: Algorithm
    prompts: list[Prompt]
    policy: ray.ObjectRef[bytes]
    first_group: int
    turn: int
    handle: Any
    buffer: Any


def pack_policy(policy: Policy) -> bytes:
    """Unlike a plain pickle, this can be loaded onto another device."""
    file = io.BytesIO()
    torch.save(policy, file)
    return file.getvalue()


def copy_weights(policy: Policy) -> TensorDictBase:
    weights = TensorDict.from_module(policy.model).data
    return weights.apply(lambda tensor: tensor.to("cpu", copy=True))


class RemoteCollector(RayLLMCollector):
    """The actor runs the calls in order, so its weights never change within a round."""

    def __init__(self, name: str, parcel: Parcel, resources: dict[str, float]) -> None:
        self.name = name
        self.seat = seat = _Seat(ray.put(parcel))
        options = collector_options(parcel.algorithm.cfg)
        # The actor's class copies these. Ray prints its repr, which would spell out the model,
        # and tests its truth after a failed start, where a failing len() would hide the cause.
        overrides: dict[str, Any] = {"__repr__": lambda _: name, "__bool__": lambda _: True}
        with patch.multiple(LLMCollector, create=True, **overrides):
            super().__init__(
                seat.make_env,
                policy_factory=seat.make_policy,
                total_dialog_turns=ENDLESS_ROUNDS * options["dialog_turns_per_batch"],
                remote_config=resources,
                **options,
            )

    def request_start(self) -> ray.ObjectRef[None]:
        return self._submit(self.seat.start)

    def send_weights(self, weights: ray.ObjectRef[TensorDictBase]) -> ray.ObjectRef[None]:
        return self._submit(self.seat.load_weights, weights)

    def request_round(self, policy_version: int) -> ray.ObjectRef[float | None]:
        """Gives the round's mean reward, once its rollouts are in the buffer."""
        return self._submit(self.seat.write_round, policy_version)

    def request_flush(self) -> ray.ObjectRef[None]:
        return self._submit(self.seat.flush)

    def kill(self) -> None:
        ray.kill(self._collector)

    def __del__(self) -> None:
        """The base class calls the actor here. Once Ray has shut down, that starts a new Ray."""

    def _submit(self, function: Callable[..., Result], *args: Any) -> ray.ObjectRef[Result]:
        result: ray.ObjectRef[Result] = self._collector.__ray_call__.remote(function, *args)
        return result


@dataclass(frozen=True)
class _Seat:
    """Names a collector's sampler in a few bytes. Its methods run in the actor."""

    parcel: ray.ObjectRef[Parcel]

    def make_env(self) -> Any:
        return _unpack(self)[0].make_env()

    def make_policy(self) -> Any:
        return _unpack(self)[0].make_policy()

    def start(self, collector: LLMCollector) -> None:
        _unpack(self)[0].start(collector)

    def load_weights(self, collector: LLMCollector, weights: TensorDictBase) -> None:
        with _unpack(self)[0].obs.phase("load_weights"):
            collector.update_policy_weights_(TensorDict({("wrapper", "model"): weights}))

    def write_round(self, collector: LLMCollector, policy_version: int) -> float | None:
        sampler, buffer = _unpack(self)
        selected, reward_mean = sampler.make_round(collector, policy_version)
        if selected is not None:
            with sampler.obs.phase("write_buffer"):
                buffer.extend(selected.exclude(*ENV_BOOKKEEPING))
        return reward_mean

    def flush(self, collector: LLMCollector) -> None:
        _unpack(self)[0].obs.flush()


@functools.cache  # Each call brings a new copy of the seat, and all must find the same model.
def _unpack(seat: _Seat) -> tuple[Sampler, Any]:
    quiet_libraries()
    set_list_to_stack(True).set()
    parcel = ray.get(seat.parcel)
    algorithm, cfg = parcel.algorithm, parcel.algorithm.cfg
    task = with_rewards(parcel.prompts, cfg)
    device = "cuda" if ray.get_gpu_ids() else "cpu"
    policy = torch.load(io.BytesIO(ray.get(parcel.policy)), map_location=device, weights_only=False)
    seed = np.random.SeedSequence([cfg.seed, parcel.first_group, parcel.turn])
    transformers.set_seed(int(seed.generate_state(1)[0]))
    sampler = Sampler(
        algorithm, task, policy, parcel.first_group, parcel.handle, parcel.turn, cfg.ray.collectors
    )
    return sampler, parcel.buffer
