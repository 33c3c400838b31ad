"""The names that trainers give to each signal.

They are in lower case, and without the prefixes ``train/`` and ``ray/tune/``. RLlib's
``info/learner/<policy>/`` and ``learners/<policy>/`` are ``learner/``. ``*`` stands for any text.
"""

from typing import NamedTuple


class Spelling(NamedTuple):
    """A name that takes more than a look-up.

    Attributes:
        scale: Brings its values to the signal's unit and sign.
        given: It counts only in a run that has one of these names.
        unless: It does not count in a run that has one of these.
        zero_is_missing: Its trainer logs 0 where it has no value.
        beside: It counts only where the run also has its name with this ending.
    """

    name: str
    scale: float = 1.0
    given: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    zero_is_missing: bool = False
    beside: str = ""


_TRL_ASYNC = ("sample/staleness_mean", "queue_wait_time_s")
_TRL = ("completions/mean_length",)
_STABLE_BASELINES = ("policy_gradient_loss",)
# TorchRL's own scripts. With legacy keys our logger has their names too, but also the new ones.
_SCRIPTS = ("training/kl_approx_to_inference", "loss_sft, from loss", "loss_objective, from loss")
_LOGGER = ("training/kl_approx", "training/loss_sft")

# For each signal, the names that can stand for it, best first. Its own name comes last.
# fmt: off
SPELLINGS: dict[str, tuple[str | Spelling, ...]] = {
    "reward_mean": (
        "rollout/reward_mean", "reward_mean", "reward", "critic/score/mean", "critic/rewards/mean",
        "rollout/raw_reward", "total_reward/mean", "objective/scores", "env/reward_mean",
        "ppo/mean_scores", "objective/rlhf_reward", "collector/rewards/mean",
        "env_runners/episode_return_mean", "episode_reward_mean", "env_runners/episode_reward_mean",
        "sampler_results/episode_reward_mean", "batch/reward_mean", "reward from batch",
        "buffer/reward_mean", "reward from buffer", "reward/total",
    ),
    "reward_std": (
        "rollout/reward_std", "reward_std", "total_reward/stddev", "env/reward_std",
        "ppo/std_scores", "collector/rewards/std", "batch/reward_std",
    ),
    "reward_max": (
        "rollout/reward_max", "critic/score/max", "env_runners/episode_return_max",
        "episode_reward_max", "self_distillation/reward_max",
    ),
    "group_reward_std": (
        "rollout/group_reward_std_mean", "group_reward_std_mean", "group_reward_std",
        "reward_group_std", "self_distillation/group_reward_std_mean",
    ),
    "eval_reward": (
        "eval_reward", "eval/reward", "eval/reward_mean", "val-core/*/reward/mean@*",
        "val-core/*/acc/mean@*", "val/test_score/*", "eval/*_pass1", "eval_*_pass1",
        # TRL, for each of several data sets.
        Spelling("eval_*_reward", given=_TRL, beside="_std"),
        Spelling("eval/*_reward", given=_TRL, beside="_std"),
        Spelling("eval/*", beside="-truncated_ratio"),  # slime names it after the data set.
        Spelling("eval/*", beside="/response_len/mean"), "validation/accuracy",
        "evaluation/env_runners/episode_return_mean", "evaluation/episode_reward_mean",
    ),
    "kl": (
        "policy/kl_to_ref", "kl_mean", "training/kl_to_ref", "kl_to_ref, from loss",
        Spelling("kl", unless=_TRL_ASYNC), "actor/kl_loss", "actor/reward_kl_penalty", "critic/kl",
        "kl_loss", "rollout/kl", "kl_penalty", "objective/kl", "kl_per_sequence",
    ),
    "kl_per_sequence": ("objective/kl",),
    **{
        f"kl_quarter_{n}": (f"policy/kl_to_ref_quarter_{n}", f"kl_positional/quarter_{n}")
        for n in (1, 2, 3, 4)
    },
    "kl_to_old": (
        "policy/kl_to_sampling", "training/kl_to_inference", "training/kl_approx",
        "training/kl_approx_to_inference", Spelling("kl", given=_TRL_ASYNC), "actor/ppo_kl",
        "ppo_kl", "policy/approxkl_avg", "ppo/policy/approxkl", "ppo/policy/policykl",
        "kl_to_inference (train to inference - differentiable), from loss",
        "kl_approx (train to inference), from loss",
        # RLlib computes them only for a KL penalty.
        Spelling("learner/mean_kl_loss", zero_is_missing=True),
        Spelling("learner/kl", zero_is_missing=True),
    ),
    "entropy": (
        "policy/entropy", "entropy_mean", "training/entropy", "entropy", "actor/entropy",
        "actor/entropy_loss", Spelling("entropy_loss", unless=_STABLE_BASELINES),
        Spelling("entropy_loss", scale=-1, given=_STABLE_BASELINES), "policy/entropy_avg",
        "ppo/policy/entropy", "approx_entropy", "learner/entropy",
    ),
    "grad_norm": (
        Spelling("training/grad_norm", given=_SCRIPTS, unless=_LOGGER, zero_is_missing=True),
        Spelling("grad_norm", given=_SCRIPTS, unless=_LOGGER, zero_is_missing=True),
        "training/grad_norm", "grad_norm", "actor/grad_norm", "actor_grad_norm",
        "learner/gradients_default_optimizer_global_norm", "learner/grad_gnorm",
    ),
    "loss": (
        "training/loss_objective", "training/loss_sft", "loss_sft, from loss", "training/loss",
        "actor/pg_loss", "pg_loss", "loss/policy_avg", "ppo/loss/policy", "learner/policy_loss",
        "learner/mean_pi_loss", "loss_objective, from loss", "policy_loss", "loss",
        Spelling("train_loss", unless=("train_runtime",)),  # There, the mean of the whole run.
    ),
    "lr": (
        "lr", "learning_rate", Spelling("actor/lr(1e-4)", scale=1e-4),
        Spelling("actor/lr", zero_is_missing=True),  # verl's console rounds it to 0.000.
        "actor_lr", "lr-pg_0", "ppo/learning_rate",
        "learner/default_optimizer_learning_rate", "learner/cur_lr",
    ),
    "clip_fraction": (
        "policy/clip_fraction", "clip_fraction", "training/clip_fraction", "clip_ratio/region_mean",
        "clip_ratio", "cispo_clip_ratio", "actor/pg_clipfrac", "pg_clipfrac", "ppo_clip_ratio",
        "policy/clipfrac_avg", "ppo/policy/clipfrac", "clip_fraction, from loss",
    ),
    "response_length": (
        "rollout/seq_length_mean", "completion_len_mean", "completions/mean_length",
        "completion_length", "response_length/mean", "rollout/response_length_mean",
        "response_length", "rollout/response_len/mean", "mean_gen_tokens_per_sample",
        "gen_tokens_per_sample/mean", "tokens/responses_len_mean", "batch/seq_length_mean",
        "buffer/seq_length_mean", "seq_length from buffer",
    ),
    "response_length_max": (
        "rollout/seq_length_max", "completion_len_max", "completions/max_length",
        "response_length/max", "rollout/response_len/max", "gen_tokens_per_sample/max",
        "batch/seq_length_max",
    ),
    "truncated_frac": (
        "rollout/truncated_frac", "truncation_rate", "max_len_hit_frac",
        "completions/clipped_ratio", "response_length/clip_ratio", "rollout/truncated_rate",
        "response_clip_ratio", "rollout/truncated_ratio", "completions/truncated_fraction",
        "batch/truncated_frac",
    ),
    "repetition_frac": ("repetition_rate", "rollout/repetition_frac"),
    "zero_variance_group_frac": (
        "rollout/zero_variance_group_frac", "zero_variance_group_frac", "frac_reward_zero_std",
        "frac_zero_std_groups", "self_distillation/flat_group_fraction",
    ),
    "advantage_mean": (
        "rollout/advantage_mean", "adv_mean", "critic/advantages/mean", "rollout/advantages",
        "ppo/policy/advantages_mean", "batch/advantage_mean",
    ),
    "advantage_std": ("rollout/advantage_std", "adv_std", "batch/advantage_std"),
    "advantage_max": ("critic/advantages/max",),
    "value_loss": (
        "value_loss", "training/loss_critic", "critic/vf_loss", "critic_loss", "critic-value_loss",
        "critic/loss", "loss/value_avg", "ppo/loss/value",
        "learner/mean_vf_loss", "learner/vf_loss",  # Where it has both, the second is a sum.
        "*value/loss",
    ),
    "explained_variance": (
        "value_explained_variance", "critic/vf_explained_var", "ppo/val/var_explained",
        "learner/vf_explained_var",
    ),
    "mismatch_kl": (
        "policy/mismatch_k3", "policy/mismatch_k1", "rollout_corr/k3_kl", "rollout_corr/kl",
        "vllm_kl", "gen_kl_error", "policy_kl_error",
    ),
    "mismatch_log_prob": (
        "sampling/sampling_logp_difference/mean", "train_rollout_logprob_abs_diff",
    ),
    "mismatch_prob": ("training/rollout_probs_diff_mean",),
    "ess": (
        "policy/ess", "training/ess", "ess, from loss", "rollout_corr/rollout_is_eff_sample_size",
    ),
    "staleness": (
        "batch/staleness_mean", "buffer/staleness_mean", "inference/staleness_mean",
        "sample/staleness_mean", "training/off_policy/trajectory_staleness/mean",
        "avg_trajectory_age", "inference/batch_policy_age", "batch_policy_age (sampled batch)",
    ),
    "buffer_size": ("buffer/size", "rollout/queue_size"),
    "step_time": (
        "time/step_s", "step_time_s", "perf/step_s", "step_time", "timing_s/step",
        "perf/time_per_step", "timing/step_total", "perf/step_time", "timing/train/total_step_time",
        "time/ppo/total", "time_this_iter_s",
    ),
    "generation_time": (
        "time/generate_s", "generation_time_s", "timing_s/gen", "timing/generation",
        "timing/gen", "perf/rollout_time", "timing/train/generation",
        "timers/env_runner_sampling_timer", Spelling("timers/sample_time_ms", scale=1e-3),
    ),
    "weight_sync_time": (
        "weight_sync/latency_s", "time/weight_sync_s", "timing_s/update_weights",
        "timing/broadcast", "perf/update_weights_time", "perf/weight_sync_s",
        "timing/train/prepare_for_generation/transfer_and_update_weights",
        "timers/synch_weights", Spelling("timers/synch_weights_time_ms", scale=1e-3),
    ),
    "tokens_per_second": (
        "throughput/tokens_per_second", "perf/throughput", "rollout/generated_tokens_per_s",
    ),
    "steps_per_second": (
        "throughput/gradient_steps_per_second", "throughput/optim_steps_per_second",
        "throughput (steps per second)",
    ),
}

# For scripts with names of their own: the words of a name's last part, less "mean" and the like.
WORDS: dict[str, tuple[str, ...]] = {
    "reward_mean": (
        "reward", "rewards", "total reward", "scalar reward", "episode reward", "episode return",
        "episodic return", "ep rew", "score",
    ),
    "reward_std": ("reward std", "rewards std", "std reward"),
    "eval_reward": (
        "reward", "rewards", "total reward", "scalar reward", "episode reward", "episode return",
        "score", "accuracy", "acc", "success rate", "pass 1",
    ),
    "kl": ("kl to ref", "kl ref", "ref kl", "kl", "kl div", "kl divergence"),
    "kl_to_old": ("kl to old", "approx kl", "approxkl", "kl approx", "ppo kl"),
    "entropy": ("entropy", "policy entropy", "token entropy"),
    "grad_norm": ("grad norm", "gradient norm", "gradnorm"),
    "loss": ("policy loss", "pg loss", "actor loss", "loss"),
    "lr": ("lr", "learning rate"),
    "clip_fraction": ("clip fraction", "clip frac", "clipfrac", "pg clipfrac"),
    "response_length": (
        "response length", "response len", "completion length", "completion len", "gen len",
        "generation length",
    ),
    "truncated_frac": ("truncated frac", "truncation rate", "truncated ratio", "truncated rate"),
    "advantage_mean": ("advantage", "advantages", "adv"),
    "advantage_std": ("advantage std", "advantages std", "adv std"),
    "value_loss": ("value loss", "vf loss", "v loss"),
    "explained_variance": ("explained variance", "explained var"),
    "staleness": ("staleness",),
    "step_time": ("step time",),
    "tokens_per_second": ("tokens per second", "tokens per sec", "tokens per s"),
}

# These have the right words, and another meaning.
LOOKALIKES = (
    "objective/entropy",  # A sum over the sequence, padding included.
    "rollout/rewards",  # Centred within each group.
    "collector/response_length/mean",  # In characters.
    "ppo/kl",  # To the old policy in some scripts, and to the reference in others.
)
# fmt: on

# Each gives a signal "reward/<name>".
REWARD_COMPONENTS = (
    r"rollout/reward/(.+)_mean",
    r"rewards/([^/]+)(?<!_std)(?:/mean)?",
    r"(?:reward|self_distillation/rewards)/([^/]+)",
    r"(format_reward|reward_format)",
    r"reward_components?[./](.+)",
    r"(?!total_|task_|episode_|scalar_|raw_|filtered_)([a-z]+_reward)_(?:mean|avg)",
)
