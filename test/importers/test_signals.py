import re
from pathlib import Path

import pytest

from torchrl_obs import Recorder, RecordingError, Run
from torchrl_obs.signals import SPELLINGS, candidates


def recorded(run_dir, *attempts):
    """Each attempt is a mapping from steps to their metrics."""
    for rows in attempts:
        with Recorder(run_dir) as rec:
            for step, metrics in rows.items():
                rec.log_step(step, **metrics)
    return run_dir


@pytest.mark.parametrize(
    ("name", "signals"),
    [
        ("completions/clipped_ratio", ["truncated_frac"]),
        ("response_length/clip_ratio", ["truncated_frac"]),
        ("train/response_clip_ratio", ["truncated_frac"]),
        ("train/ppo_clip_ratio", ["clip_fraction"]),
        ("actor/ppo_kl", ["kl_to_old"]),
        ("train/ppo_kl", ["kl_to_old"]),
        ("ray/tune/info/learner/default_policy/learner_stats/kl", ["kl_to_old"]),
        ("rollout_corr/kl", ["mismatch_kl"]),
        ("objective/kl", ["kl", "kl_per_sequence"]),
        ("train/rollout/reward_mean", ["reward_mean"]),
        ("actor/entropy_loss", ["entropy"]),
        ("Mean Reward", ["reward_mean"]),
        ("eval_reward", ["eval_reward"]),
        ("val/reward/mean", ["eval_reward"]),
        ("test_reward_avg", ["eval_reward"]),
        ("val-core/openai/gsm8k/reward/mean@1", ["eval_reward"]),
        ("evaluation/episode_reward_mean", ["eval_reward"]),
        ("rewards/format/mean", ["reward/format"]),
        ("rewards/score", ["reward/score"]),
        ("train/rewards/unit_test/mean", ["reward/unit_test"]),
        ("reward/total", ["reward_mean"]),
        ("train/timing/generation", ["generation_time"]),
        ("train/timing/broadcast", ["weight_sync_time"]),
        ("timing/train/prepare_for_generation/transfer_and_update_weights", ["weight_sync_time"]),
        ("eval_math_pass1", ["eval_reward"]),
        ("train/frac_zero_std_groups", ["zero_variance_group_frac"]),
        ("reward_group_std", ["group_reward_std"]),
        ("perf/weight_sync_s", ["weight_sync_time"]),
        ("rollout/generated_tokens_per_s", ["tokens_per_second"]),
        ("completions/truncated_fraction", ["truncated_frac"]),
        ("self_distillation/flat_group_fraction", ["zero_variance_group_frac"]),
        ("self_distillation/rewards/format", ["reward/format"]),
        ("timers/env_runner_sampling_timer", ["generation_time"]),
        ("timers/synch_weights", ["weight_sync_time"]),
        ("learners/default_policy/mean_pi_loss", ["loss"]),
        ("ESS, from loss", ["ess"]),
        ("clip_fraction, from loss", ["clip_fraction"]),
        ("kl_approx (train to inference), from loss", ["kl_to_old"]),
        *(
            (f"{split}/reward", ["eval_reward"])
            for split in ["evals", "evaluator", "validate", "testing", "held_out", "holdout", "dev"]
        ),
        *(
            (name, [])
            for name in [
                "prompt_length/clip_ratio",
                "critic/vf_clipfrac",
                "val/clipfrac_avg",
                "critic/grad_norm",
                "training/entropy_loss",
                "objective/entropy",
                "actor/kl_coef",
                "training/loss_kl_to_ref",
                "rollout/rewards",
                "rollout/zero_std/count_0",
                "collector/response_length/mean",
                "rewards/format/std",
                "eval_kl",
                "eval/loss",
                "timing_s/reward",
                "timing_per_token_ms/adv",
                "logprobs_diff",
                "max/reward",
                "baseline/reward",
                "mismatch/kl",
                "ppo/kl",
                "router/entropy",
                "eval_rewards/unit_test/mean",
            ]
        ),
    ],
)
def test_a_name_has_only_its_own_meaning(name, signals):
    assert list(candidates([name])) == signals


@pytest.mark.parametrize(
    ("metrics", "signals"),
    [
        ({"kl": 1, "sample/staleness_mean": 2}, {"kl_to_old": 1, "staleness": 2}),
        ({"train/entropy_loss": 2}, {"entropy": 2}),
        ({"train/entropy_loss": -2, "train/policy_gradient_loss": 0}, {"entropy": 2}),
        ({"actor/lr(1e-4)": 2}, {"lr": 2e-4}),
        ({"timers/sample_time_ms": 2000}, {"generation_time": 2}),
        ({"train_loss": 1, "train_runtime": 9}, {}),
        ({"training/grad_norm": 0, "training/kl_approx_to_inference": 1}, {"kl_to_old": 1}),
        ({"training/grad_norm": 0}, {"grad_norm": 0}),
        ({"critic/rewards/mean": 1, "critic/score/mean": 2}, {"reward_mean": 2}),
        ({"loss": 1, "policy_loss": 2}, {"loss": 2}),
        ({"grad_norm": 0, "loss_objective, from loss": 1}, {"loss": 1}),
        ({"learners/p/mean_kl_loss": 0}, {}),
        ({"learners/p/vf_loss": 500, "learners/p/mean_vf_loss": 1}, {"value_loss": 1}),
        *(
            (
                {f"{name}_reward": 1, f"{name}_reward_std": 2, "completions/mean_length": 3},
                {"eval_reward": 1, "response_length": 3},
            )
            for name in ("eval_gsm8k", "eval/gsm8k")
        ),
        ({"eval_format_reward": 1, "eval_format_reward_std": 2}, {}),
        ({"eval/aime": 1, "eval/aime-truncated_ratio": 2, "eval/a": 3}, {"eval_reward": 1}),
    ],
)
def test_units_signs_and_placeholders(tmp_path, metrics, signals):
    assert Run(recorded(tmp_path, {1: metrics})).signals().to_pylist() == [{"step": 1, **signals}]


@pytest.mark.parametrize("names", [("reward", "reward_mean"), ("reward_mean", "reward")])
def test_a_metric_that_is_renamed_on_resume_keeps_its_past(tmp_path, names):
    old, new = names
    run = Run(recorded(tmp_path, {n: {old: n} for n in (1, 2, 3, 4)}, {3: {new: 30}}))
    assert run.signals().to_pydict() == {"step": [1, 2, 3], "reward_mean": [1, 2, 30]}
    assert run.signals(steps=2)["reward_mean"].to_pylist() == [2]
    assert run.signal_sources() == {"reward_mean": ["reward_mean", "reward"]}


def test_metrics_that_run_side_by_side_are_not_mixed(tmp_path):
    rows = {step: {"batch/reward_mean": 9} for step in range(5)}
    for step in (1, 3):
        rows[step]["rollout/reward_mean"] = step
    run = Run(recorded(tmp_path, rows))
    assert run.signals().to_pydict() == {"step": [1, 3], "reward_mean": [1, 3]}
    assert run.signals(steps=4).num_rows == 0


def test_the_user_has_the_last_word(tmp_path):
    recorded(tmp_path, {n: {"reward": 1, "mine": 2, "kl": 3, "loss": 4} for n in (1, 2)})
    run = Run(tmp_path, signals={"reward_mean": "mine", "kl_to_old": "kl", "loss": None})
    assert run.signals(steps=1).to_pylist() == [{"step": 1, "reward_mean": 2, "kl_to_old": 3}]
    with pytest.raises(RecordingError, match=r"no metric 'mien'.*Did you mean mine"):
        Run(tmp_path, signals={"kl": "mien"}).signals()
    with pytest.raises(RecordingError, match=r"no signal 'rewad'.*reward_mean"):
        Run(tmp_path, signals={"rewad": "mine"})


def test_the_docs_explain_every_signal():
    docs = (Path(__file__).parents[2] / "docs" / "importers.md").read_text()
    first_cells = re.findall(r"^\| (.*?) \|", docs.partition("## Signals")[2], re.MULTILINE)
    named = set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    assert set(SPELLINGS) - named == {"kl_quarter_2", "kl_quarter_3"}  # They are in a range.


@pytest.mark.parametrize("signal", [*SPELLINGS, "reward/format"])
def test_a_signal_may_be_logged_under_its_own_name(signal):
    assert candidates([signal])[signal][0].name == signal
