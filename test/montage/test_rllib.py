import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch
from local_ray import ray_environment
from montage.produced import grey_levels, previews, videos_and_labels
from montage.rllib_envs import ACTIONS, OPEN, Dial
from ray._private import auto_init_hook
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune.registry import _global_registry

from torchrl_obs.montage import MontageError, VideoOnCheckpoint, make_montage
from torchrl_obs.montage.rllib import player, restoring

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rllib")
    variables = os.environ | ray_environment(folder / "home")
    variables |= {"PYTHONPATH": str(Path(__file__).parents[1]), "RAY_worker_niceness": "0"}
    result = subprocess.run(
        [sys.executable, "-m", "montage.rllib_training", folder],
        env=variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    facts = json.loads((folder / "facts.json").read_text())
    return SimpleNamespace(
        folder=folder, trial=folder / "tune" / "trial", facts=facts, stderr=result.stderr
    )


@pytest.fixture
def play(trained, tmp_path, monkeypatch):
    """Plays in this process, which saves starting a child. Gives the actions that were taken."""
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", False)
    monkeypatch.setattr(_global_registry, "_to_flush", {})

    def play(name, env_config=None, register=True, episodes=1, explore=False, max_steps=100):
        if register:
            restoring.register_env("dial", lambda config: Dial(**config, **env_config or {}))
        ACTIONS.clear()
        options = {"episodes": episodes, "explore": explore, "max_steps": max_steps}
        player.play(str(trained.folder / name), str(tmp_path), fps=30, **options)
        return list(ACTIONS)

    yield play
    torch.use_deterministic_algorithms(False)
    assert not OPEN


def test_the_checkpoint_of_a_trial_has_videos_and_the_numbers_of_its_result(trained):
    _, result = map(json.loads, (trained.trial / "result.json").read_text().splitlines())
    [checkpoint] = trained.trial.glob("checkpoint_*")
    names, labels = videos_and_labels(checkpoint)
    assert names == ["video_000.mp4", "video_001.mp4"]
    assert labels == {
        key: result[key] for key in ("training_iteration", "num_env_steps_sampled_lifetime")
    }
    # The start, and the 8 steps that env_config asks for.
    assert grey_levels(checkpoint / names[1]) == pytest.approx(range(0, 180, 20), abs=3)


def test_the_trial_holds_a_preview(trained):
    [(step, gif)] = previews(trained.trial).items()
    assert (step, gif.n_frames, gif.info["duration"]) == (96, 9, 100)


def test_a_renderer_that_crashes_costs_only_the_video(trained):
    checkpoint = trained.folder / "crashing"
    assert (checkpoint / "algorithm_state.pkl").is_file()
    labels = {"training_iteration": 1, "num_env_steps_sampled_lifetime": 48}
    assert videos_and_labels(checkpoint) == ([], labels)
    [warning] = [line for line in trained.stderr.splitlines() if "torchrl_obs:" in line]
    assert "video of iteration 1" in warning
    assert "ended by signal 9" in warning
    assert trained.facts["crashing"]["undisturbed"]


def test_a_copy_without_video_sidecar_and_times_gives_the_right_film(trained, tmp_path, capfd):
    trial = shutil.copytree(trained.trial, tmp_path / "a copy", copy_function=shutil.copy)
    checkpoint = trial / "checkpoint_000000"
    video = checkpoint / "video_000.mp4"
    original = grey_levels(video)
    video.unlink()
    (checkpoint / "video_labels.json").unlink()
    [scene] = make_montage(trial, 8, generate_missing=True, inference_episodes=2).scenes
    assert (scene.label, scene.label_source) == ("iter=2, timestep=9.60e+01", "state")
    assert grey_levels(video) == pytest.approx(original, abs=3)
    assert len(grey_levels(checkpoint / "inference_001.mp4")) == 9
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["filtered", "recurrent", "multi_agent"])
def test_the_restored_policy_acts_as_the_live_one(trained, play, name):
    live = trained.facts[name]["actions"]
    assert all(10 <= action <= 20 for action in live)
    # RLlib first tries a multi-agent environment with a step of its own.
    assert play(name)[-len(live) :] == pytest.approx(live, abs=1e-5)


def test_exploring_episodes_differ_from_the_plain_one_and_from_each_other(play):
    actions = play("filtered", episodes=2, explore=True)
    assert len({tuple(actions[:6]), tuple(actions[6:]), tuple(play("filtered"))}) == 3


def test_an_episode_without_end_is_cut(play, tmp_path):
    assert len(play("filtered", {"length": None}, max_steps=11)) == 11
    assert len(grey_levels(tmp_path / "video_000.mp4")) == 12


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"env_config": {"fault": "blind"}}, "render() gave no picture"),
        ({"env_config": {"fault": "step"}}, "ValueError: the motor is jammed"),
        ({"register": False}, "environment dial is not known here"),
    ],
)
def test_a_failure_to_play_names_its_cause(play, tmp_path, arguments, cause):
    with pytest.raises((MontageError, RuntimeError)) as caught:
        play("filtered", **arguments)
    assert cause in player._explain(caught.value)
    assert not list(tmp_path.iterdir())


def test_an_environment_registered_with_gymnasium_travels_with_the_checkpoint(trained, play):
    config = restoring.playing_config(trained.folder / "crashing")
    assert gym.registry.pop("Dial-v0").entry_point is Dial
    assert config.env_config == {"fault": "crash", "render_mode": "rgb_array"}


def test_the_old_api_stack_gets_a_warning(warned):
    config = PPOConfig().api_stack(
        enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
    )
    VideoOnCheckpoint().on_algorithm_init(algorithm=SimpleNamespace(config=config))
    [warning] = warned()
    assert "old API stack is not supported" in warning


@pytest.mark.parametrize("option", ["episodes", "fps", "max_steps", "timeout_s"])
def test_a_bad_option_is_refused_before_training(option):
    with pytest.raises(ValueError, match=option):
        VideoOnCheckpoint.with_options(**{option: 0})
