"""The logger on what TorchRL's own collector, transforms and losses produce."""

from statistics import fmean

import pytest
import torch
from batches import Spy
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import LazyStackStorage
from torchrl.envs.llm.transforms import KLRewardTransform, RetrieveKL
from torchrl.objectives import LossModule, llm

from torchrl_obs import PostTrainingLogger, TrackedReplayBuffer


def real_lengths(rows):
    return [int((row["tokens", "response"] != 0).sum()) for row in rows]


@pytest.mark.parametrize("pad_output", [False, True])
def test_raw_collector_output(chat, pad_output):
    collector = chat.collector(steps=2, pad_output=pad_output)
    batch = next(iter(collector))
    assert batch.batch_size == (8, 2)
    collector.increment_version()
    spy = Spy()
    obs = PostTrainingLogger(spy, max_new_tokens=5, group_size=4, strict=True)
    metrics = obs.log_rollouts(batch, collector=collector)

    rows = [row for sequence in batch.unbind(0) for row in sequence.unbind(0)]
    lengths = real_lengths(rows)
    assert len(set(lengths)) > 1
    assert metrics["rollout/num_rollouts"] == 16
    assert metrics["rollout/reward_mean"] == fmean(row["next", "reward"].item() for row in rows)
    assert metrics["rollout/seq_length_mean"] == fmean(lengths)
    assert metrics["rollout/truncated_frac"] == lengths.count(5) / 16
    assert metrics["rollout/staleness_mean"] == 1
    assert "rollout/zero_variance_group_frac" in metrics
    [(_, text, _)] = spy.texts
    assert "user: b b a" in text or "user: a" in text


def test_a_sample_from_a_buffer_with_advantages(chat):
    buffer = TrackedReplayBuffer(storage=LazyStackStorage(8), transform=llm.MCAdvantage(4))
    fresh = next(iter(chat.collector(flatten_data=True)))
    buffer.extend(fresh)
    batch = buffer.sample(3)
    obs = PostTrainingLogger(Spy(), group_size=4, strict=True)
    metrics = obs.log_collection_step(batch, replay_buffer=buffer)
    assert metrics["batch/advantage_mean"] == pytest.approx(batch["advantage"].mean().item())
    assert metrics["batch/seq_length_mean"] == fmean(real_lengths(batch.unbind(0)))
    assert metrics["buffer/seq_length_mean"] == fmean(real_lengths(fresh.unbind(0)))
    assert metrics["buffer/step_count_mean"] == 1
    assert "batch/zero_variance_group_frac" not in metrics


def scored(chat):
    """Fresh rollouts with an advantage, and log-probs of their tokens that are a little off."""
    batch = next(iter(chat.collector(flatten_data=True)))
    with torch.no_grad():
        scores = chat.wrapper(generate=False, input_mode="tokens")(batch.select("tokens").clone())
    for row, score in zip(batch.unbind(0), scores.unbind(0), strict=True):
        row["log_probs", "full"] = score["log_probs", "full"] * 1.1
        row["next", "ref_log_probs", "full"] = score["log_probs", "full"] * 0.9
        row["advantage"] = torch.randn(1, 1)
    return batch


def test_a_reward_that_the_kl_transform_has_shaped(chat, warned):
    batch = scored(chat)
    task_rewards = batch["next", "reward"].flatten().tolist()
    reference = chat.wrapper(generate=False, input_mode="tokens")
    transform = KLRewardTransform(reference, coef=0.5, add_to_reward=True)
    env = chat.collector().env.append_transform(transform)
    with torch.no_grad():
        batch["next"] = env.transform[-1]._step(batch, batch["next"].exclude("ref_log_probs"))
    metrics = PostTrainingLogger().log_rollouts(batch)

    penalties = [
        row["next", "kl_penalty"][-len(row["tokens", "response"]) :].mean().item()
        for row in batch.unbind(0)
    ]
    expected = fmean(task_rewards) - 0.5 * fmean(penalties)
    assert metrics["rollout/reward_mean"] == pytest.approx(expected)
    assert "rollout/zero_variance_group_frac" not in metrics
    [warning] = warned()
    assert "KL transform" in warning


def policy_gradient_output(loss_class, **options):
    def output(chat):
        actor = chat.wrapper(generate=False, input_mode="tokens", pad_output=True)
        loss = loss_class(actor, kl_to_ref_coeff=0.1, kl_to_inference_coeff=0.1, **options)
        return loss(scored(chat))

    return output


def supervised_output(loss_class, score_key, **options):
    def output(chat):
        actor = chat.wrapper(generate=False)
        batch = next(iter(chat.collector(flatten_data=True))).select(("history", "full"))
        with torch.no_grad():
            scores = actor(batch.clone())
        for row, score in zip(batch.unbind(0), scores.unbind(0), strict=True):
            row["next", score_key, "full"] = score["log_probs", "full"] * 0.9
        return loss_class(actor, chat.tokenizer, **options)(batch)

    return output


def reward_model_output(chat):
    scorer = TensorDictModule(torch.nn.Linear(3, 1), ["features"], ["score"])
    pairs = {side: {"features": torch.randn(4, 3)} for side in ("chosen", "rejected")}
    return llm.RewardModelLoss(scorer, center_coeff=0.1)(TensorDict(pairs, [4]))


LOSS_OUTPUTS = {
    "GRPOLoss": (policy_gradient_output(llm.GRPOLoss), 10),
    "GRPOLoss per token": (policy_gradient_output(llm.GRPOLoss, aggregation="none"), 10),
    "DAPO": (policy_gradient_output(llm.DAPO), 10),
    "CISPOLoss": (policy_gradient_output(llm.CISPOLoss, entropy_bonus=False), 8),
    "SFTLoss": (supervised_output(llm.SFTLoss, "ref_log_probs", kl_to_ref_coeff=0.1), 3),
    "DistillationLoss": (supervised_output(llm.DistillationLoss, "teacher_log_probs"), 2),
    "RewardModelLoss": (reward_model_output, 3),
}


def test_every_llm_loss_of_torchrl_is_covered():
    exported = {name: getattr(llm, name) for name in llm.__all__}
    losses = {n for n, v in exported.items() if isinstance(v, type) and issubclass(v, LossModule)}
    assert losses == {name.split()[0] for name in LOSS_OUTPUTS}


@pytest.mark.parametrize("name", LOSS_OUTPUTS)
def test_real_loss_outputs_are_logged_whole(chat, name):
    make_output, field_count = LOSS_OUTPUTS[name]
    output = make_output(chat)
    expected = {f"training/{key}": value.double().mean().item() for key, value in output.items()}
    assert len(expected) == field_count
    expected |= {"training/gradient_steps": 1, "training/optim_steps": 1}
    assert PostTrainingLogger(strict=True).log_training_step(output, 1) == pytest.approx(expected)


@pytest.mark.parametrize("pad_output", [False, True])
def test_a_reward_that_was_shaped_over_a_history_tokenized_again(chat, pad_output):
    batch = next(iter(chat.collector(flatten_data=True)))
    task_reward = batch["next", "reward"].mean().item()
    scorers = [
        chat.wrapper(generate=False, pad_output=pad_output, log_probs_key=key)
        for key in ("log_probs", "ref_log_probs")
    ]
    with torch.no_grad():
        batch["next"] = RetrieveKL(*scorers, tokenizer=chat.tokenizer)._step(batch, batch["next"])
    assert any(len(row["next", "reward"]) != len(row["tokens", "full"]) for row in batch.unbind(0))
    metrics = PostTrainingLogger(strict=True).log_collection_step(batch)
    # Both scorers are one model, so the penalty is zero.
    assert metrics["batch/reward_mean"] == pytest.approx(task_reward)


@pytest.mark.parametrize("convert", ["clone", "to_tensordict", "to_dict"])
def test_the_history_is_shown_in_any_container(chat, convert):
    rows = next(iter(chat.collector(flatten_data=True))).unbind(0)
    spy = Spy()
    PostTrainingLogger(spy, strict=True).log_rollouts([getattr(row, convert)() for row in rows[:4]])
    assert "user: a\n--- response ---" in spy.texts[0][1]


def test_rollouts_that_the_collector_cuts_in_two(chat):
    batches = iter(chat.collector(steps=2, max_turns=4))
    first, second = next(batches), next(batches)
    obs = PostTrainingLogger(strict=True)
    assert obs.log_rollouts(first) == {"rollout/num_rollouts": 0, "rollout/unfinished": 8}
    total = (first["next", "reward"] + second["next", "reward"]).sum().item()
    assert obs.log_rollouts(second)["rollout/reward_mean"] == total / 8
