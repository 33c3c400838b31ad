import math
from statistics import fmean

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

from torchrl_obs import PostTrainingLogger
from torchrl_obs.logger.batch import column


def policy_metrics(*args, **kwargs):
    metrics = PostTrainingLogger(strict=True).log_policy(*args, **kwargs)
    return {key.removeprefix("policy/"): value for key, value in metrics.items()}


def k3(log_ratio):
    return math.expm1(log_ratio) - log_ratio


def test_only_masked_tokens_count():
    current, sampling = torch.tensor([-0.5, -math.inf, 1]), torch.tensor([-1, -math.inf, math.nan])
    metrics = policy_metrics(current, sampling, torch.tensor([1, 0, 0]), entropy=-current)
    expected = {"log_prob_mean": -0.5, "entropy": 0.5, "kl_to_sampling": k3(0.5), "ess": 1}
    assert metrics == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (2, 0)])
def test_no_tokens_give_no_keys(shape):
    zeros = torch.zeros(shape)
    assert policy_metrics(zeros, zeros, zeros.bool(), ref_log_probs=zeros, clip_epsilon=0.2) == {}


def test_ess_survives_weights_that_overflow():
    metrics = policy_metrics(torch.zeros(4), torch.tensor([-900.0, -900, 0, 0]), None)
    assert metrics["ess"] == pytest.approx(0.5)


def test_a_nan_on_a_response_token_shows():
    metrics = policy_metrics(torch.tensor([math.nan, -1]), torch.zeros(2), None)
    assert math.isnan(metrics["kl_to_sampling"])
    assert math.isnan(metrics["ess"])


def test_mismatch_and_clipping_use_the_old_log_probs_only_when_given():
    current, sampling = torch.tensor([-1.0]), torch.tensor([-2.0])
    without = policy_metrics(current, sampling, None, clip_epsilon=0.2)
    given_old = policy_metrics(current, sampling, None, old_log_probs=current, clip_epsilon=0.2)
    assert "mismatch_k1" not in without
    assert (without["clip_fraction"], given_old["clip_fraction"]) == (1, 0)
    assert given_old["mismatch_k1"] == -1


def test_a_misshapen_argument_costs_only_its_metrics(warned):
    zeros = torch.zeros(2, 3)
    metrics = PostTrainingLogger().log_policy(
        zeros, zeros, None, old_log_probs=zeros[:, 1:], entropy=zeros[..., None], clip_epsilon=0.2
    )
    assert {"policy/entropy", "policy/kl_to_sampling"} <= set(metrics)
    assert not {"policy/mismatch_k1", "policy/clip_fraction"} & set(metrics)
    [warning] = warned()
    assert "old_log_probs has 4 values" in warning


log_prob = st.floats(-8, 0, width=32)
token = st.tuples(st.booleans(), log_prob, log_prob, log_prob, log_prob)
LAYOUTS = {
    "list": lambda rows: rows,
    "jagged": lambda rows: torch.nested.nested_tensor(rows, layout=torch.jagged),
    "padded": lambda rows: pad_sequence(rows, batch_first=True),
    "left-padded column": lambda rows: pad_sequence(rows, True, padding_side="left")[..., None],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=40)
@given(st.lists(st.lists(token, min_size=1, max_size=7), min_size=1, max_size=5))
def test_against_a_loop_over_tokens(layout, responses):
    mask, current, sampling, old, ref = (
        LAYOUTS[layout]([torch.tensor([t[i] for t in response]) for response in responses])
        for i in range(5)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(column, "_CELLS_PER_CHUNK", 14)
        metrics = policy_metrics(
            current, sampling, mask, old_log_probs=old, ref_log_probs=ref, clip_epsilon=(0.2, 0.3)
        )

    kept = [[t[1:] for t in response if t[0]] for response in responses]
    tokens = [t for response in kept for t in response]
    if not tokens:
        assert metrics == {}
        return
    weights = [math.exp(c - s) for c, s, _, _ in tokens]
    expected = {
        "log_prob_mean": fmean(c for c, _, _, _ in tokens),
        "kl_to_sampling": fmean(k3(c - s) for c, s, _, _ in tokens),
        "kl_to_ref": fmean(k3(r - c) for c, _, _, r in tokens),
        "mismatch_k1": fmean(s - o for _, s, o, _ in tokens),
        "mismatch_k3": fmean(k3(o - s) for _, s, o, _ in tokens),
        "clip_fraction": fmean(not 0.8 <= math.exp(c - o) <= 1.3 for c, _, o, _ in tokens),
        "ess": sum(weights) ** 2 / (len(weights) * sum(w * w for w in weights)),
    }
    quarters = {}
    for response in kept:
        for position, (c, _, _, r) in enumerate(response):
            quarters.setdefault(1 + 4 * position // len(response), []).append(k3(r - c))
    expected |= {f"kl_to_ref_quarter_{n}": fmean(values) for n, values in quarters.items()}
    assert metrics == pytest.approx(expected)
