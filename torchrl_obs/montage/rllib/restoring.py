"""Rebuild the part of an RLlib checkpoint that acts: environment, connectors and module.

That is one of RLlib's own env runners. An ``Algorithm`` would start Ray, and all of its workers.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
from ray import cloudpickle
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune.registry import ENV_CREATOR, _global_registry, register_env

from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.names import ENV_STEPS
from torchrl_obs.montage.rllib.playing import CONFIG_FILE, ENVIRONMENT_FILE
from torchrl_obs.run.export.destination import open_destination

_RGB = "rgb_array"


def save_environment(env: Any, checkpoint: Path) -> None:
    """Keep what a name was registered as, with Tune or with Gymnasium."""
    if not isinstance(env, str):
        return
    in_tune = _global_registry.contains(ENV_CREATOR, env)
    if registered := _global_registry.get(ENV_CREATOR, env) if in_tune else gym.registry.get(env):
        with open_destination(checkpoint / ENVIRONMENT_FILE, force=True) as file:
            cloudpickle.dump(registered, file)


def sampled_steps(metrics: Any) -> Any:
    """The count that the latest result gave, also just after a restore."""
    return metrics.peek(("env_runners", ENV_STEPS), default=0)


def playing_config(checkpoint: Path) -> Any:
    """The checkpoint's evaluation settings, for one environment that renders."""
    (state,), _ = _load(checkpoint / CONFIG_FILE)["ctor_args_and_kwargs"]
    config: Any = AlgorithmConfig.from_state(state).get_evaluation_config_object()
    if config.env is None:
        raise MontageError("The checkpoint was trained without an environment to play in.")
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=1, gym_env_vectorize_mode="sync")
    # Or a step that always fails would be tried for ever.
    config.fault_tolerance(restart_failed_sub_environments=False)
    made_by_gymnasium = False
    if isinstance(config.env, str):
        _register(config.env, checkpoint / ENVIRONMENT_FILE)
        made_by_gymnasium = not _global_registry.contains(ENV_CREATOR, config.env)
    # A creator of the user's may refuse a key that it does not know.
    if made_by_gymnasium or "render_mode" in config.env_config:
        config.env_config = {**config.env_config, "render_mode": _RGB}
    return config


@contextmanager
def restored_runner(checkpoint: Path, config: Any) -> Iterator[Any]:
    default = MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
    runner_class = config.env_runner_cls or default
    if not issubclass(runner_class, default):
        raise MontageError(
            f"The env runner {runner_class.__name__} is not supported: it is no {default.__name__}."
        )
    try:
        runner = runner_class(config=config, worker_index=0)
    except gym.error.UnregisteredEnv as error:
        raise MontageError(
            f"The environment {config.env} is not known here. {error} Only checkpoints saved with "
            "the video callback hold an environment that the training script registered."
        ) from None
    try:
        _restore(runner, checkpoint)
        env = only_environment(runner).unwrapped
        if _RGB in env.metadata.get("render_modes", ()):
            env.render_mode = _RGB
        yield runner
    finally:
        runner.stop()


def only_environment(runner: Any) -> Any:
    return runner.env.unwrapped.envs[0]


def _register(name: str, file: Path) -> None:
    if not file.is_file():
        return
    registered = _load(file)
    if isinstance(registered, gym.envs.registration.EnvSpec):
        gym.registry[name] = registered
    else:
        register_env(name, registered)


def _restore(runner: Any, checkpoint: Path) -> None:
    if (checkpoint / "env_runner").is_dir():
        runner.restore_from_path(checkpoint / "env_runner")
    else:  # Trained with remote env runners alone.
        for connector in ("env_to_module_connector", "module_to_env_connector"):
            runner.restore_from_path(checkpoint / connector, component=connector)
        # Schedules of exploration depend on the count.
        metrics = MetricsLogger(root=True, stats_cls_lookup=runner.config.stats_cls_lookup)
        metrics.set_state(_load(checkpoint / "algorithm_state.pkl")["metrics_logger"])
        runner.set_state({ENV_STEPS: sampled_steps(metrics)})
    # Only the learner saves weights.
    weights = checkpoint / "learner_group" / "learner" / "rl_module"
    runner.module.restore_from_path(
        weights if runner.config.is_multi_agent else weights / DEFAULT_MODULE_ID
    )


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)
