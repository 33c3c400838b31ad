"""Train PPO on CartPole with Ray Tune, with a video in each checkpoint. Needs the rllib extra.

python examples/cartpole_montage.py runs
torchrl-obs montage runs/cartpole/trial --num_videos 8
"""

import argparse
from pathlib import Path

import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from torchrl_obs.montage import VideoOnCheckpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the results go")
    parser.add_argument("--iterations", type=int, default=12)
    arguments = parser.parse_args()

    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0)
        # Small steps, so that the film shows the learning.
        .training(train_batch_size_per_learner=1000, num_epochs=4, lr=1e-4, vf_loss_coeff=0.01)
        .debugging(seed=0)
        .callbacks(VideoOnCheckpoint)
    )
    ray.init(address="local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
    results = tune.Tuner(
        "PPO",
        param_space=config.to_dict(),
        tune_config=tune.TuneConfig(trial_dirname_creator=lambda _: "trial"),
        run_config=tune.RunConfig(
            name="cartpole",
            storage_path=str(arguments.folder.absolute()),
            stop={"training_iteration": arguments.iterations},
            checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
        ),
    ).fit()
    print(f"Now run: torchrl-obs montage {results[0].path} --num_videos 8")


if __name__ == "__main__":
    main()
