"""TorchRL's own scripts keep every key they had."""

import time
from types import SimpleNamespace

import pytest
import torch
from batches import Spy, Turn, ragged
from readback import wandb_curves
from torchrl.data import LazyStackStorage, ReplayBuffer
from torchrl.objectives.llm import GRPOLossOutput, SFTLossOutput
from torchrl.record.loggers import WandbLogger

from torchrl_obs import PostTrainingLogger, __version__
from torchrl_obs.logger import legacy
from torchrl_obs.recipes import ei, grpo

pytestmark = pytest.mark.filterwarnings("ignore:Legacy metric keys")

GRPO_FIELDS = {
    "loss_objective": 1.0,
    "clip_fraction": 2.0,
    "kl_approx": 3.0,
    "ESS": 4.0,
    "loss_entropy": 5.0,
    "kl_to_ref": 6.0,
    "loss_kl_to_ref": 7.0,
    "kl_to_inference": 8.0,
    "loss_kl_to_inference": 9.0,
}
GRPO_KEYS = {
    "training/loss_objective": 1,
    "training/clip_fraction": 2,
    "training/kl_approx_to_inference": 3,
    "training/ESS": 4,
    "training/entropy_loss": 5,
    "training/kl_to_ref": 6,
    "training/loss_kl_to_ref": 7,
    "training/kl_to_inference": 8,
    "training/loss_kl_to_inference": 9,
    "training/grad_norm": 0.5,
    "training/gradient_steps": 1010,
    "training/optim_steps": 505,
    "inference/policy_version": 7,
    "inference/batch_policy_version": 6,
    "inference/batch_policy_age": 1,
    "inference/staleness_mean": 3,
    "inference/staleness_max": 5,
    "buffer/write_count": 2,
    "buffer/reward_mean": 0.5,
    "buffer/seq_length_mean": 3,
    "buffer/step_count_mean": 1,
    "buffer/kl_penalty_to_ref_mean": 0.25,
    "buffer/data_read_count": 64,
    "throughput/gradient_steps_per_second": 1,
    "throughput/optim_steps_per_second": 0.5,
    "throughput/gradient_steps_per_write": 505,
    "throughput/optim_steps_per_write": 252.5,
}
EI_FIELDS = {"loss_sft": 1.0, "loss_kl_to_ref": 2.0, "kl_to_ref": 3.0}
EI_KEYS = {
    "reward from buffer": 0.5,
    "reward from batch": 1,
    "seq_length from buffer": 3,
    "loss_sft, from loss": 1,
    "loss_kl_to_ref, from loss": 2,
    "kl_to_ref, from loss": 3,
    "grad_norm": 0.5,
    "write_count, from buffer": 2,
    "gradient_step_throughput (gradient step per write)": 505,
    "optim_step_throughput (optim step per write)": 252.5,
    "data_read_count (total)": 64,
    "current_policy_version (collector)": 7,
    "batch_policy_version (sampled batch)": 6,
    "batch_policy_age (sampled batch)": 1,
    "throughput (steps per second)": 1,
}


def script_arguments(backend, loss, step):
    rows = ragged([Turn(1.0, length=2, version=6), Turn(0.0, length=4, version=2)])
    rows["next", "step_count"] = torch.ones(2, 1)
    rows["next", "kl_penalty"] = torch.full((2, 1), 0.25)
    buffer = ReplayBuffer(storage=LazyStackStorage(4))
    buffer.extend(rows)
    return {
        "wandb_logger": backend,
        "replay_buffer": buffer,
        "batch": rows[:1],
        "loss": loss,
        "grad_norm": torch.tensor(0.5),
        "global_step": step,
        "data_read_count": 64,
        "collector": SimpleNamespace(policy_version=7),
        "start_time": 0.0,
        "gradient_accumulation_steps": 2,
        "history_str": f"chat {step}",
    }


@pytest.mark.parametrize(
    ("recipe", "output", "fields", "expected"),
    [(grpo, GRPOLossOutput, GRPO_FIELDS, GRPO_KEYS), (ei, SFTLossOutput, EI_FIELDS, EI_KEYS)],
)
def test_a_script_keeps_every_key(recipe, output, fields, expected, tmp_path, monkeypatch, warned):
    backend = WandbLogger("run", save_dir=tmp_path, log_env_packages=False)
    loss = output(**{name: torch.tensor(value) for name, value in fields.items()})
    start = float(int(time.time()))
    for seconds, step in [(0, 1000), (10, 1010)]:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=start + seconds: now)
            recipe.log_training_metrics(*script_arguments(backend, loss, step).values())
    backend.close()
    curves = wandb_curves(tmp_path)
    assert {key: curves[key][-1] for key in expected} == {k: (1010, v) for k, v in expected.items()}
    assert curves["throughput/gradient_steps_per_second"] == [(1010, 1)]
    assert curves["history"] == [(1000, "chat 1000"), (1010, "chat 1010")]
    assert "throughput/tokens_per_second" not in curves
    assert warned() == []


def test_each_backend_has_its_own_rates():
    rate = "throughput/gradient_steps_per_second"
    first, second = Spy(), Spy()
    grpo.log_training_metrics(**script_arguments(first, 1.0, 2), use_kl_to_ref=False)
    assert rate not in grpo.log_training_metrics(**script_arguments(second, 1.0, 4))
    assert rate in grpo.log_training_metrics(**script_arguments(first, 1.0, 4))


def test_legacy_keys_are_off_by_default():
    assert "grad_norm" not in PostTrainingLogger().log_training_step(1.0, 1, grad_norm=1.0)


def test_one_future_warning_lists_the_keys_and_the_removal():
    legacy.warn_of_removal.cache_clear()
    with pytest.warns(FutureWarning) as caught:
        loggers = [PostTrainingLogger(legacy_keys=keys) for keys in ("grpo", "grpo", "ei")]
    assert "grad_norm" in loggers[-1].log_training_step(1.0, 1, grad_norm=1.0)
    [warning] = caught
    assert warning.filename == __file__
    assert "'training/entropy_loss' -> 'training/loss_entropy'" in str(warning.message)
    assert "'reward from batch' -> 'batch/reward_mean'" in str(warning.message)
    assert f"torchrl_obs {legacy.REMOVED_IN}" in str(warning.message)


def test_legacy_keys_go_when_their_version_comes():
    def release(version):
        return tuple(map(int, version.split(".")[:2]))

    assert release(__version__) < release(legacy.REMOVED_IN)
