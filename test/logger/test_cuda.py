"""A GPU gives the numbers that the CPU gives, and a call waits for it once."""

import pytest
import torch
from batches import (
    Spy,
    Turn,
    dense_over_time,
    jagged,
    lazily_padded,
    padded,
    padded_with_assistant_mask,
    ragged,
    stacked_over_time,
)
from devices import Device
from tensordict import TensorDictBase
from torch.utils._pytree import tree_map
from torchrl.data import LazyStackStorage, ReplayBuffer

from torchrl_obs import PostTrainingLogger, TrackedReplayBuffer

TURNS = [Turn(n / 3, length=n + 1, advantage=n, version=n, group=2**60 + n // 2) for n in range(6)]
VALUES = -torch.rand(4, 3, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["pretended", pytest.param("real", marks=needs_gpu)])
def device(request):
    with Device(is_real=request.param == "real") as device:
        yield device


def move(data, place):
    def one(value):
        if isinstance(value, TensorDictBase):
            return value.apply(one)
        return value.to(place) if isinstance(value, torch.Tensor) else value

    return tree_map(one, data, is_leaf=lambda value: isinstance(value, TensorDictBase))


def assert_one_wait(device, call, *arguments, buffer=None):
    results = []
    for place in ("cpu", "cuda"):
        obs = PostTrainingLogger(Spy(), group_size=2, max_new_tokens=6, strict=True)
        moved = move(arguments, place) + ((buffer(place),) if buffer else ())
        with device.waits() as waits:
            results.append(call(obs, *moved))
        assert len(waits) == (place == "cuda"), waits
    assert results[1] == pytest.approx(results[0], rel=1e-9)
    assert results[0]


def test_the_count_sees_what_plain_code_does(device):
    values = torch.ones(3).to("cuda")
    with device.waits() as waits:
        float(values.sum()), values[values > 0], values.cpu(), torch.tensor([1], device="cuda")
        (values + 1).mean(), torch.ones(3).to("cuda", non_blocking=True)
    assert len(waits) == 4


def with_flag_as_tensor(turns, rewards):
    return padded(turns, rewards).set(("tokens", "padded"), torch.ones(len(turns), dtype=bool))


def grouped_by_prompt_tokens(turns, rewards):
    return padded(turns, rewards).exclude("group_id")


def over_time(turns, rewards):
    return stacked_over_time([turns[:3], turns[3:]], rewards)


def dense_with_time(turns, rewards):
    return dense_over_time([turns[:3], turns[3:]], rewards)


LAYOUTS = [
    ragged,
    jagged,
    padded,
    padded_with_assistant_mask,
    lazily_padded,
    with_flag_as_tensor,
    grouped_by_prompt_tokens,
    over_time,
    dense_with_time,
]


@pytest.mark.parametrize("rewards", ["scalar", "repeated", "last"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rollouts(device, layout, rewards):
    def call(obs, batch, version):
        return obs.log_rollouts(batch, policy_version=version)

    assert_one_wait(device, call, layout(TURNS, rewards), torch.tensor(9))


@pytest.mark.parametrize("kind", [ReplayBuffer, TrackedReplayBuffer])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_batch_with_its_buffer(device, layout, kind):
    def buffer(place):
        buffer = kind(storage=LazyStackStorage(4))
        buffer.extend(move(ragged(TURNS, "repeated"), place))
        return buffer

    def call(obs, batch, count, buffer):
        return obs.log_collection_step(
            batch, replay_buffer=buffer, policy_version=9, data_read_count=count
        )

    assert_one_wait(device, call, layout(TURNS, "last"), torch.tensor(6), buffer=buffer)


def test_a_tracked_write_waits_once(device):
    buffer, rows = TrackedReplayBuffer(storage=LazyStackStorage(8)), move(ragged(TURNS), "cuda")
    with device.waits() as waits:
        buffer.extend(rows)
        stats = buffer.stats()
    assert (len(waits), stats["reward_mean"]) == (1, pytest.approx(2.5 / 3))


def as_lists(tensor):
    return [row[: 3 + 2 * index] for index, row in enumerate(tensor)]


def as_jagged(tensor):
    return torch.nested.nested_tensor(as_lists(tensor), layout=torch.jagged)


@pytest.mark.parametrize("form", [torch.clone, as_lists, as_jagged])
@pytest.mark.parametrize("is_masked", [True, False])
def test_policy(device, form, is_masked):
    def call(obs, current, sampling, ref, mask):
        return obs.log_policy(
            current, sampling, mask, old_log_probs=ref, ref_log_probs=ref, clip_epsilon=0.2
        )

    mask = form(VALUES[3] < -0.3) if is_masked else None
    assert_one_wait(device, call, *map(form, VALUES[:3]), mask)


def test_jagged_rows_of_other_lengths_are_refused(device, warned):
    rows = as_lists(VALUES[0])
    first, second = (torch.nested.nested_tensor(r, layout=torch.jagged) for r in (rows, rows[::-1]))
    assert PostTrainingLogger().log_policy(first.to("cuda"), second.to("cuda"), None) == {}
    assert "rows of different lengths" in warned()[0]


@pytest.mark.parametrize("form", [torch.clone, as_jagged])
def test_a_loss_with_its_norm_and_weight(device, form):
    def call(obs, loss, norm, mask, weight):
        loss = loss | {"on_cpu": VALUES[0, 0, 0]}
        return obs.log_training_step(loss, 1, grad_norm=norm, mask=mask, weight=weight)

    loss = {"per_token": form(VALUES[0]), "per_row": VALUES[1, :, 0], "count": torch.tensor(3)}
    loss |= {f"term_{n}": value for n, value in enumerate(VALUES[2].flatten())}
    mask = form(VALUES[3] < -0.3)
    assert_one_wait(device, call, loss, torch.tensor(2.0), mask, torch.tensor(5))


def test_a_gradient_norm_replaces_the_losss_field_of_that_name(device):
    loss = {"grad_norm": torch.tensor(1.0).to("cuda"), "other": torch.ones(2).to("cuda")}
    for norm in (2.0, torch.tensor(2.0), torch.tensor(2.0).to("cuda")):
        metrics = PostTrainingLogger().log_training_step(loss, 1, grad_norm=norm)
        assert metrics["training/grad_norm"] == 2


def test_metrics_of_any_type(device):
    metrics = {"flag": torch.tensor(True), "half": VALUES[0, :, 1], "wide": VALUES[1].double()}
    assert_one_wait(device, PostTrainingLogger.log_metrics, metrics)
