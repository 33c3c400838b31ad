"""Logging never ends a run, never fails in silence, and never disturbs training."""

import gc
import random
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from batches import FLAT_LAYOUTS, Spy, Turn, ragged, with_rewards
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves
from torchrl.data import LazyStackStorage, ReplayBuffer
from torchrl.record.loggers import CSVLogger, TensorboardLogger, WandbLogger

from torchrl_obs import PostTrainingLogger


class FailsAtStep(Spy):
    def __init__(self, *steps):
        super().__init__()
        self.failing = steps

    def log_metrics(self, metrics, step=None):
        if step in self.failing:
            metrics.clear()
            raise OSError(28, "No space left on device")
        super().log_metrics(metrics, step)


def test_a_failing_backend_costs_only_itself_and_recovers(warned):
    flaky, healthy = FailsAtStep(1, 2), Spy()
    obs = PostTrainingLogger([flaky, healthy])
    returned = [obs.log_metrics({"reward": step}, step) for step in range(4)]
    assert [step for step, _ in flaky.calls] == [0, 3]
    assert (
        [metrics for _, metrics in healthy.calls] == returned == [{"reward": n} for n in range(4)]
    )
    [warning] = warned()
    for key_cause_or_cure in ("reward to FailsAtStep", "No space left", "Check that"):
        assert key_cause_or_cure in warning


def test_a_bad_metric_costs_only_itself(warned):
    obs = PostTrainingLogger()
    for _ in range(2):
        values = {"good": 1, "words": "x", "meta": torch.empty(2, device="meta"), "last": 2}
        assert obs.log_metrics(values) == {"good": 1, "last": 2}
    words, meta = warned()
    assert "words" in words
    assert "meta tensor" in meta


def test_a_broken_buffer_and_collector_cost_only_their_metrics(warned):
    metrics = PostTrainingLogger().log_collection_step(
        with_rewards([1.0]), replay_buffer=object(), collector=object(), data_read_count=4
    )
    assert (metrics["batch/reward_mean"], metrics["buffer/data_read_count"]) == (1, 4)
    assert len(warned()) == 2


def test_strict_raises():
    with pytest.raises(OSError, match="No space"):
        PostTrainingLogger(FailsAtStep(0), strict=True).log_metrics({"a": 1})
    with pytest.raises(TypeError, match="text"):
        PostTrainingLogger(strict=True).log_rollouts(with_rewards(["high"]))


def test_ctrl_c_is_not_swallowed():
    def interrupt(metrics, step):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        PostTrainingLogger(SimpleNamespace(log_metrics=interrupt)).log_metrics({"a": 1})


def test_a_warning_holds_no_terminal_escape(warned):
    PostTrainingLogger().log_metrics({"\x1b[2J": "text"})
    [warning] = warned()
    assert "\x1b" not in warning


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("logger", "tensorboard"),
        ("logger", TensorboardLogger),
        ("logger", [Spy(), 3]),
        ("start_time", "now"),
        ("start_step", -1),
        ("start_step", 1.5),
        ("total_steps", 0),
        ("config", "config.yaml"),
        ("max_new_tokens", 0),
        ("group_size", True),
        ("success_threshold", float("nan")),
        ("reward_reduction", "max"),
        ("shown_rollouts", -1),
        ("legacy_keys", "ppo"),
        ("strict", "no"),
    ],
)
def test_wrong_constructor_arguments_raise_at_once(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        PostTrainingLogger(**{name: value})


junk = st.recursive(
    st.sampled_from([None, -1, 2.5, 10**400, "x", b"x", object, torch.ones(2, 3), torch.ones(0)]),
    lambda items: (
        st.lists(items, max_size=3)
        | st.dictionaries(st.sampled_from(["next", "reward", "tokens", "response", 0]), items)
    ),
    max_leaves=6,
)


@settings(max_examples=200)
@given(junk, junk, junk)
def test_no_argument_makes_a_call_raise(a, b, c):
    obs = PostTrainingLogger(Spy(), 0.0, group_size=2)
    with obs.phase(a, b):
        obs.log_event(a, b, c)
        obs.log_text(a, b, c)
    for metrics in (
        obs.log_training_step(a, b, grad_norm=c, gradient_accumulation_steps=c, mask=b),
        obs.log_collection_step(a, replay_buffer=b, collector=c, data_read_count=b, step=c),
        obs.log_rollouts(a, b, policy_version=c),
        obs.log_policy(a, b, c, entropy=a, clip_epsilon=b),
        obs.log_weight_sync(a, b),
        obs.log_metrics(a, b),
    ):
        assert {type(value) for value in metrics.values()} <= {int, float}


@pytest.mark.parametrize("layout", FLAT_LAYOUTS[:-1])
def test_the_batch_is_not_changed(layout):
    def snapshot():
        rows = batch if isinstance(batch, list) else [row.to_dict() for row in batch.unbind(0)]
        return str(rows), [leaf._version for leaf in tree_leaves(rows) if torch.is_tensor(leaf)]

    batch = layout([Turn(1.0, length=2), Turn(0.0, length=4)], "repeated")
    before = snapshot()
    obs = PostTrainingLogger(Spy(), strict=True)
    obs.log_rollouts(batch)
    obs.log_collection_step(batch, policy_version=1)
    assert snapshot() == before


def test_no_graph_is_kept_alive():
    weights = torch.ones(2, 3, requires_grad=True)
    value = weights * 2
    obs = PostTrainingLogger(Spy(), strict=True)
    gc.disable()  # Memory on a GPU cannot wait for the cycle collector.
    try:
        obs.log_training_step({"loss": value}, 1, grad_norm=value.norm())
        obs.log_policy(value, value, None, ref_log_probs=value, entropy=value)
        obs.log_rollouts({"next": {"reward": value}})
        watcher = weakref.ref(value)
        del value
        assert watcher() is None
    finally:
        gc.enable()


def test_no_random_numbers_are_drawn(tmp_path):
    def random_states():
        return random.getstate(), np.random.get_state()[1:3], torch.get_rng_state().tolist()

    backends = [
        TensorboardLogger("run", str(tmp_path)),
        CSVLogger("run", str(tmp_path)),
        WandbLogger("run", save_dir=tmp_path, log_env_packages=False),
    ]
    batch = ragged([Turn(float(n)) for n in range(9)]).set(("text", "response"), "hi")
    buffer = ReplayBuffer(storage=LazyStackStorage(9))
    buffer.extend(batch)
    before = str(random_states())
    with PostTrainingLogger(backends, config={"lr": 1}, strict=True) as obs:
        obs.log_rollouts(batch)
        obs.log_collection_step(batch, replay_buffer=buffer)
    assert str(random_states()) == before
    for backend in backends:
        backend.close()


def test_no_backend_gets_a_secret_in_an_event():
    spy = Spy()
    PostTrainingLogger(spy).log_event("checkpoint", 5, "https://example.com/ckpt?sv=1&sig=hunter2")
    [(_, text, _)] = spy.texts
    assert "hunter2" not in text
    assert "example.com/ckpt?sv=1" in text
