import dataclasses
import math
import time
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from batches import Spy, Turn, ragged
from tensordict import TensorClass, TensorDict, lazy_stack

from torchrl_obs import PostTrainingLogger


def loss_fields(loss, **options):
    metrics = PostTrainingLogger(strict=True).log_training_step(loss, 1, **options)
    del metrics["training/gradient_steps"], metrics["training/optim_steps"]
    return {key.removeprefix("training/"): value for key, value in metrics.items()}


class TensorClassLoss(TensorClass["nocast"]):
    loss_new: torch.Tensor
    absent: torch.Tensor | None = None


@dataclasses.dataclass(slots=True)
class DataclassLoss:
    loss_new: torch.Tensor
    absent: None = None


class SlottedLoss:
    __slots__ = ("absent", "loss_new")

    def __init__(self, loss_new):
        self.loss_new = loss_new


@pytest.mark.parametrize(
    "container",
    [
        TensorClassLoss,
        TensorDict,
        dict,
        DataclassLoss,
        namedtuple("Loss", "loss_new"),
        SimpleNamespace,
        SlottedLoss,
    ],
)
def test_fields_are_found_by_iterating(container):
    assert loss_fields(container(loss_new=torch.tensor([1.0, 2.0]))) == {"loss_new": 1.5}


@pytest.mark.parametrize(
    "loss", [torch.tensor([1.0, 2.0], requires_grad=True), 1.5, np.float32(1.5)]
)
def test_a_bare_value_is_the_loss(loss):
    assert loss_fields(loss) == {"loss": 1.5}


def test_bfloat16_is_averaged_in_float64():
    loss = {"loss": torch.tensor([1, 1.0078125], dtype=torch.bfloat16)}
    assert loss_fields(loss) == {"loss": 1.00390625}


@pytest.mark.parametrize("container", [dict, TensorDict])
def test_numbers_are_logged_and_other_fields_skipped(container):
    loss = container(tokens=torch.tensor([1, 2]), name="grpo", kl={"ref": torch.tensor(0.5)})
    assert loss_fields(loss) == {"tokens": 1.5, "kl/ref": 0.5}


def test_models_cycles_and_empty_tensors_are_skipped():
    loss = SimpleNamespace(loss=1.0, model=torch.nn.Linear(1, 1), empty=torch.zeros(0), _hidden=2)
    loss.itself = loss
    assert loss_fields(loss) == {"loss": 1}


def test_ragged_fields():
    rows = [torch.tensor([1.0]), torch.tensor([2.0, 6.0])]
    assert loss_fields(lazy_stack([TensorDict(kl=row) for row in rows])) == {"kl": 3}
    assert loss_fields({"kl": torch.nested.nested_tensor(rows, layout=torch.jagged)}) == {"kl": 3}


def test_a_mask_keeps_padding_out_of_per_token_fields():
    loss = {"loss": torch.tensor([[[2.0], [math.nan]], [[4.0], [6.0]]]), "ESS": torch.tensor(1.0)}
    assert loss_fields(loss, mask=torch.tensor([[1, 0], [1, 1]])) == {"loss": 4, "ESS": 1}
    assert loss_fields(loss, mask=torch.zeros(2, 2)) == {"ESS": 1}


def test_nan_is_logged():
    fields = loss_fields(torch.tensor(math.nan), grad_norm=torch.tensor(math.nan))
    assert math.isnan(fields["loss"])
    assert math.isnan(fields["grad_norm"])


@pytest.mark.parametrize("loss", ["oops", (torch.tensor(1.0), 2), {"name": "grpo"}])
def test_a_loss_with_no_numbers_is_reported(loss, warned):
    assert PostTrainingLogger().log_training_step(loss, 3)["training/gradient_steps"] == 3
    [warning] = warned()
    assert "no numbers" in warning


def steps_with_a_norm(norms_by_step, accumulation):
    obs = PostTrainingLogger()
    return [
        step
        for step, norm in norms_by_step.items()
        if "training/grad_norm"
        in obs.log_training_step(
            1.0, step, grad_norm=norm, gradient_accumulation_steps=accumulation
        )
    ]


def test_the_gradient_norm_is_logged_only_at_optimizer_steps(warned):
    assert steps_with_a_norm(dict.fromkeys(range(1, 9), 0.0), 4) == [4, 8]
    assert steps_with_a_norm(dict.fromkeys(range(10, 90, 10), 1.0), 8) == [40, 80]
    assert warned() == []


@pytest.mark.parametrize("logged_steps", [range(16), range(3, 16, 4)])
def test_norms_that_arrive_only_between_optimizer_steps_give_one_warning(logged_steps, warned):
    assert steps_with_a_norm({s: 1.0 if s % 4 == 3 else None for s in logged_steps}, 4) == []
    [warning] = warned()
    assert "training/grad_norm" in warning
    assert "from 1" in warning


def test_no_step_means_the_latest_training_step():
    spy = Spy()
    obs = PostTrainingLogger(spy, start_step=5, strict=True)
    obs.log_weight_sync(0.25)
    obs.log_training_step(1.0, torch.tensor(6))
    obs.log_metrics({"eval": 1}, step=np.int64(99))
    with obs.phase("generate"):
        pass
    assert [step for step, _ in spy.calls] == [5, 6, 99, 6]
    assert {type(step) for step, _ in spy.calls} == {int}
    assert spy.calls[0][1] == {"weight_sync/latency_s": 0.25}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=5000.0)
    monkeypatch.setattr(time, "time", lambda: clock.now)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    return clock


def test_rates_start_at_the_resumed_step_and_cover_one_interval(clock):
    obs = PostTrainingLogger(start_time=clock.now, start_step=1000, strict=True)
    batch = ragged([Turn(length=20), Turn(length=30)])
    for seconds, step, rate in [(10, 1010, 1), (2, 1020, 5)]:
        clock.now += seconds
        obs.log_training_step(1.0, step, gradient_accumulation_steps=2)
        metrics = obs.log_collection_step(batch)
        assert metrics["throughput/gradient_steps_per_second"] == rate
        assert metrics["throughput/optim_steps_per_second"] == rate / 2
        assert metrics["throughput/tokens_per_second"] == 50 / seconds


def test_rates_may_cover_several_batches(clock):
    obs, batch = PostTrainingLogger(start_time=clock.now), ragged([Turn(length=25)])
    for first in (1, 3):
        clock.now += 9
        assert not any(
            "throughput" in k for k in obs.log_collection_step(batch, step=first, rates=False)
        )
        clock.now += 1
        metrics = obs.log_collection_step(batch, step=first + 1)
        assert metrics["throughput/gradient_steps_per_second"] == 0.2
        assert metrics["throughput/tokens_per_second"] == 5


def test_without_a_start_time_the_first_call_has_no_rate(clock):
    obs = PostTrainingLogger(strict=True)
    assert obs.log_collection_step(None, step=10) == {}
    clock.now += 5
    assert obs.log_collection_step(None, step=20)["throughput/gradient_steps_per_second"] == 2


def test_a_phase_is_timed_even_if_it_raises(clock):
    spy = Spy()
    obs = PostTrainingLogger(spy)

    def fail():
        with obs.phase("train"):
            clock.now += 1
            with obs.phase("optimizer", step=7):
                clock.now += 2
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    assert spy.calls == [(7, {"time/optimizer_s": 2}), (0, {"time/train_s": 3})]


def test_log_metrics_returns_python_numbers():
    values = {"a": np.int64(3), "b": torch.tensor(3), "c": True, "d": None, ("e", "f"): np.ones(2)}
    metrics = PostTrainingLogger(strict=True).log_metrics(values)
    assert metrics == {"a": 3, "b": 3, "c": 1, "e/f": 1}
    assert {type(value) for value in metrics.values()} <= {int, float}


@pytest.mark.parametrize(
    "mask",
    [torch.tensor([[[1], [0]], [[1], [1]]]), [torch.tensor([1, 0]), torch.tensor([1, 1])]],
)
def test_a_mask_in_any_form(mask):
    loss = {
        "loss": torch.tensor([[2.0, 99.0], [4.0, 6.0]]),
        "per_rollout": torch.tensor([1.0, 3.0]),
    }
    assert loss_fields(loss, mask=mask) == {"loss": 4, "per_rollout": 2}


def test_a_mask_that_does_not_fit_costs_only_the_per_token_fields(warned):
    loss = {"loss": torch.ones(2, 3, 1), "ESS": torch.tensor(1.0)}
    metrics = PostTrainingLogger().log_training_step(loss, 1, mask=torch.ones(2, 2))
    assert ("training/loss" in metrics, metrics["training/ESS"]) == (False, 1)
    [warning] = warned()
    assert "training/loss. mask has 4 values" in warning


def test_a_lazily_stacked_loss_with_text_and_uneven_fields():
    rows = [TensorDict(a=1.0, name="x", kl={"ref": 1.0}), TensorDict(a=3.0, name="y", rare=5.0)]
    assert loss_fields(lazy_stack(rows)) == {"a": 2, "kl/ref": 1, "rare": 5}


def test_a_norm_inside_the_loss_also_waits_for_the_optimizer():
    assert loss_fields({"loss": 1, "grad_norm": 0}, gradient_accumulation_steps=2) == {"loss": 1}


def test_a_start_time_from_another_clock_is_reported(warned):
    assert PostTrainingLogger(start_time=12.5).log_collection_step(None, step=5) == {}
    [warning] = warned()
    assert "time.time()" in warning


def test_a_resumed_run_guesses_no_optimizer_steps(clock):
    obs = PostTrainingLogger(start_time=clock.now - 1, start_step=6)
    assert set(obs.log_collection_step(None)) == {"throughput/gradient_steps_per_second"}
