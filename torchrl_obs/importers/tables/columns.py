"""What the columns of a table are called, best name first."""

import re
from collections.abc import Iterable

# Trainers log these beside W&B's own ``_step``, which counts calls.
TRAINER_STEP = (
    "train/global_step",
    "training/global_step",
    "trainer/global_step",
    "global_step",
)
STEP = (
    *TRAINER_STEP,
    "rollout/step",
    "step",
    "train/step",
    "train_step",
    "training_step",
    "optimizer_step",
    "global_steps",
    "current_steps",
    "training_iteration",
    "iteration",
    "iter",
    "update",
    "_step",
    "steps",
    "time/total_timesteps",
    "total_timesteps",
    "timesteps",
    "timestep",
)
# These serve as the step where there is no other, if they are whole numbers.
COUNTER = ("epoch", "episode")
TIME = ("_timestamp", "_wall_time", "timestamp", "wall_time", "time")
RUN = ("run", "run_name", "run_id", "experiment", "experiment_name", "trial_id", "dir_name")
SETTING = ("algorithm", "algo", "method", "model", "model_name", "variant", "trial", "seed")
SPLIT = ("split", "data_split", "subset", "set", "mode", "phase", "stage", "type", "kind", "event")
IS_EVALUATION = ("is_eval", "is_evaluation", "is_val", "is_validation", "is_test")
METRIC = ("metric", "metric_name", "tag", "key", "name", "variable")

# These hold text even where a model answers with nothing but numbers.
TEXT = ("completion_text", "completion", "response", "prompt_text", "prompt")

# A field of a rollout, and its names.
ROLLOUT = {
    "completion_text": (
        "completion_text",
        "completion",
        "completions",
        "response",
        "output",
        "generation",
        "generated_text",
    ),
    "prompt_text": ("prompt_text", "prompt", "prompts", "input", "query", "question"),
    "turns": ("turns", "messages"),
    "reward_total": ("reward_total", "total_reward", "reward", "rewards", "score"),
    "advantage": ("advantage", "advantages"),
    "group_id": ("group_id", "group", "uid"),
    "completion_len": ("completion_len", "completion_length", "response_length"),
    "truncated": ("truncated",),
}

MENTIONS_STEP = re.compile('"({})"\\s*:'.format("|".join(STEP)), re.IGNORECASE)


def plain(name: str) -> str:
    """A column's name as it is listed here.

    >>> plain(" Global Step")
    'global_step'
    """
    return name.strip().lower().replace(" ", "_")


def called(names: Iterable[str], header: Iterable[str]) -> list[str]:
    """The columns of ``header`` that have one of ``names``, in the order of those."""
    columns = {plain(column): column for column in header}
    return [columns[name] for name in names if name in columns]


def first_called(names: Iterable[str], header: Iterable[str]) -> str | None:
    return next(iter(called(names, header)), None)
