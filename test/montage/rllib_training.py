"""Train for real, in a process of its own, and leave checkpoints and facts in a folder."""

import json
import pickle
import random
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import ray
import torch
from montage.rllib_envs import ACTIONS, Dial, TwoDials
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from torchrl_obs.montage import VideoOnCheckpoint


def small(env, env_config=None, **model):
    return (
        PPOConfig()
        .environment(env, env_config=env_config or {})
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=48, minibatch_size=24, num_epochs=1, lr=0.01)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[8], **model))
    )


def run_trial(folder):
    callback = VideoOnCheckpoint.with_options(episodes=2, fps=10)
    tune.Tuner(
        "PPO",
        param_space=small("dial", {"length": 8}).callbacks(callback),
        tune_config=tune.TuneConfig(trial_dirname_creator=lambda _: "trial"),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(folder),
            stop={"training_iteration": 2},
            checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2),
            verbose=0,
        ),
    ).fit()


def random_states():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def train_and_save(config, checkpoint):
    """Gives the actions that the live policy takes after the save."""
    algorithm = config.build_algo()
    algorithm.train()
    before = random_states()
    algorithm.save_to_path(checkpoint)
    undisturbed = random_states() == before
    ACTIONS.clear()
    algorithm.env_runner.sample(num_episodes=1, explore=False)
    algorithm.stop()
    return {"actions": list(ACTIONS), "undisturbed": undisturbed}


def main(folder):
    ray.init(address="local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
    tune.register_env("dial", lambda config: Dial(**config))
    gym.register("Dial-v0", Dial)
    run_trial(folder)
    configs = {
        "filtered": small("dial").env_runners(env_to_module_connector=lambda *_: MeanStdFilter()),
        "recurrent": small("dial", use_lstm=True, lstm_cell_size=8, max_seq_len=4),
        "multi_agent": small(TwoDials).multi_agent(
            policies={"left", "right"}, policy_mapping_fn=lambda agent, *_, **__: agent
        ),
        "crashing": small("Dial-v0", {"fault": "crash"}).callbacks(VideoOnCheckpoint),
    }
    facts = {name: train_and_save(config, folder / name) for name, config in configs.items()}
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
