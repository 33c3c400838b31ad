"""Rollouts, log-probs and gradients, held against plain Hugging Face forward passes."""

from contextlib import ExitStack
from itertools import islice

import pytest
import torch
from post_training.learner import split_batch
from post_training.source import LocalSource
from tensordict import lazy_stack
from transformers import AutoModelForCausalLM

from torchrl_obs import PostTrainingLogger

TEMPERATURE, KL_COEFF = 0.7, 0.5
PAD_ID, STOP_IDS = 0, {1, 2}


def rounds(loop):
    """Every rollout of each round, before selection."""
    source = LocalSource(loop.algorithm, loop.task, loop.state, PostTrainingLogger(strict=True))
    source.start(ExitStack())
    while True:
        yield source.sampler.collect(source.collector, policy_version=0)


def collect(loop):
    return next(rounds(loop))


def next_token_log_probs(model, tokens):
    logits = model(tokens[None]).logits[0] / TEMPERATURE
    return logits.index_fill(-1, torch.tensor(PAD_ID), -1e9).log_softmax(-1)


def score_alone(model, rollout):
    """Log-probs and entropies of one response, with no padding anywhere."""
    prompt, response = rollout["tokens", "prompt"], rollout["tokens", "response"]
    table = next_token_log_probs(model, torch.cat([prompt, response]))[len(prompt) - 1 : -1]
    return table[range(len(response)), response], -(table.exp() * table).sum(-1)


def gradient(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def test_rollouts_keep_the_models_template_and_stop_tokens(build_loop, own_task):
    loop = build_loop("grpo", *own_task)
    rollouts = collect(loop).unbind(0)

    decode = loop.state.policy.tokenizer.decode
    assert {decode(row["tokens", "prompt"]) for row in rollouts} == {
        "say a <eos> <reply>",
        "please please say b <eos> <reply>",
        "please <eos> say c <eos> <reply>",
    }
    responses = [row["tokens", "response"].tolist() for row in rollouts]
    assert all(STOP_IDS.isdisjoint(response[:-1]) for response in responses)
    assert {response[-1] for response in responses if len(response) < 5} == STOP_IDS


def test_each_draw_of_a_prompt_is_its_own_group(build_loop, own_task):
    loop = build_loop("grpo", *own_task)
    rollouts = lazy_stack([row for fresh in islice(rounds(loop), 3) for row in fresh.unbind(0)])

    assert rollouts["group_id"].tolist() == [group for group in range(12) for _ in range(8)]
    assert rollouts["prompt_index"].view(4, 3, 8).sort(1).values.unique(dim=0).tolist() == [
        [[0] * 8, [1] * 8, [2] * 8]
    ]
    rewards = rollouts["next", "reward"].view(12, 8)
    expected = (rewards - rewards.mean(1, keepdim=True)) / rewards.std(1, keepdim=True)
    torch.testing.assert_close(rollouts["advantage"].view(12, 8), expected)


def test_samples_follow_the_distribution_that_is_scored(build_loop, own_task, awkward_model):
    options = ["rollout.prompts_per_round=1", "rollout.group_size=1000", "train.batch_size=1000"]
    loop = build_loop("ei", *own_task, *options, f"rollout.temperature={TEMPERATURE}")
    rollouts = collect(loop).unbind(0)

    plain = AutoModelForCausalLM.from_pretrained(awkward_model)
    expected = next_token_log_probs(plain, rollouts[0]["tokens", "prompt"])[-1].exp()
    first_tokens = torch.stack([row["tokens", "response"][0] for row in rollouts])
    observed = first_tokens.bincount(minlength=len(expected)) / len(rollouts)
    torch.testing.assert_close(observed, expected, atol=0.04, rtol=0)


@pytest.mark.parametrize("recipe", ["grpo", "ei"])
@pytest.mark.parametrize("micro_batches", [1, 5, 40])
def test_gradient_equals_the_textbook_loss(
    recipe, micro_batches, build_loop, own_task, awkward_model
):
    options = [f"rollout.temperature={TEMPERATURE}", f"train.kl_coeff={KL_COEFF}"]
    loop = build_loop(recipe, *own_task, *options)
    batch = lazy_stack(loop.algorithm.select(collect(loop)))
    # Move away from the weights that sampled, so that clipping and the KL term act.
    model = loop.state.policy.model
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    start, current = (AutoModelForCausalLM.from_pretrained(awkward_model) for _ in range(2))
    current.load_state_dict(model.state_dict())

    seen = [loop.learner.backward(part)[1] for part in split_batch(batch, micro_batches)]

    objectives, log_ratios, entropies = [], [], []
    for rollout in batch.unbind(0):
        log_probs, entropy = score_alone(current, rollout)
        log_ratio = log_probs - score_alone(start, rollout)[0].detach()
        if recipe == "grpo":
            ratio, advantage = log_ratio.exp(), rollout["advantage"].item()
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        else:
            gain = log_probs
        objectives.append(gain.mean())
        log_ratios.append(log_ratio)
        entropies.append(entropy)
    log_ratio = torch.cat(log_ratios)
    kl = ((-log_ratio).exp() - 1 + log_ratio).mean()
    (KL_COEFF * kl - torch.stack(objectives).mean()).backward()
    torch.testing.assert_close(gradient(model), gradient(current), atol=1e-5, rtol=1e-4)

    def reported(name):
        return torch.cat([part[name][part["mask"]] for part in seen])[: len(log_ratio)]

    torch.testing.assert_close(reported("entropy"), torch.cat(entropies))
    torch.testing.assert_close(reported("log_probs") - reported("sampling_log_probs"), log_ratio)
    torch.testing.assert_close(reported("log_probs") - reported("ref_log_probs"), log_ratio)


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(build_loop):
    loop = build_loop("grpo")
    batch = collect(loop)
    batch[0]["advantage"] = torch.full((1, 1), torch.nan)
    before = [parameter.clone() for parameter in loop.state.policy.model.parameters()]

    loop.learner.backward(*split_batch(batch, 1))

    assert torch.tensor(loop.learner.step()).isnan()
    assert all(map(torch.equal, before, loop.state.policy.model.parameters()))


def test_a_pretrained_model_gets_a_fine_tuning_learning_rate(build_loop, awkward_model):
    loop = build_loop("grpo", f"model.name={awkward_model}", "device=cpu")
    assert loop.learner.optimizer.param_groups[0]["lr"] == 1e-5
