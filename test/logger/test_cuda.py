"""A GPU gives the numbers that the CPU gives."""

import pytest
import torch
from batches import Turn, jagged, lazily_padded, padded, padded_with_assistant_mask, ragged
from torchrl.data import LazyStackStorage

from torchrl_obs import PostTrainingLogger, TrackedReplayBuffer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TURNS = [Turn(n / 3, length=n + 1, advantage=n, version=n, group=n // 2) for n in range(6)]


@pytest.mark.parametrize("rewards", ["scalar", "repeated", "last"])
@pytest.mark.parametrize(
    "layout", [ragged, jagged, padded, padded_with_assistant_mask, lazily_padded]
)
def test_batch_and_buffer_metrics(layout, rewards):
    def metrics(device):
        batch = layout(TURNS, rewards).to(device)
        buffer = TrackedReplayBuffer(storage=LazyStackStorage(4))
        buffer.extend(ragged(TURNS, rewards).to(device))
        obs = PostTrainingLogger(group_size=2, max_new_tokens=6, strict=True)
        return obs.log_collection_step(batch, replay_buffer=buffer, policy_version=9)

    assert metrics("cuda") == pytest.approx(metrics("cpu"))


def test_loss_and_policy_metrics():
    values = -torch.rand(4, 3, 8, generator=torch.Generator().manual_seed(0)).bfloat16()

    def metrics(device):
        current, sampling, ref, mask = values.to(device)
        obs = PostTrainingLogger(strict=True)
        return obs.log_training_step(
            {"loss": current, "on_cpu": values[0]}, 1, grad_norm=ref.norm(), mask=mask < -0.3
        ) | obs.log_policy(current, sampling, mask < -0.3, ref_log_probs=ref, clip_epsilon=0.2)

    assert metrics("cuda") == pytest.approx(metrics("cpu"), rel=1e-2)
