"""Small environments that note what is done to them."""

import os
import signal
from typing import ClassVar

import gymnasium as gym
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

ACTIONS = []
OPEN = set()


class Dial(gym.Env):
    """Observations and actions lie far from 0, so a lost filter or unsquashing shows."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(10, 20, (1,))

    def __init__(self, length=6, fault=None, render_mode=None):
        self.length, self.fault, self.render_mode = length, fault, render_mode
        OPEN.add(id(self))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        if self.fault == "step":
            raise ValueError("the motor is jammed")
        ACTIONS.append(float(action[0]))
        self.time += 1
        return self.observe(), float(action[0]), self.time == self.length, False, {}

    def observe(self):
        return np.array([100 + self.time, -50 * self.time], np.float32)

    def render(self):
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.render_mode == "rgb_array" and self.fault != "blind":
            return np.full((32, 48, 3), 20 * self.time % 256, np.uint8)
        return None

    def close(self):
        OPEN.discard(id(self))


class TwoDials(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.dials = {name: Dial(render_mode="rgb_array") for name in ("left", "right")}
        self.agents = self.possible_agents = list(self.dials)
        self.observation_spaces = dict.fromkeys(self.dials, Dial.observation_space)
        self.action_spaces = dict.fromkeys(self.dials, Dial.action_space)

    def reset(self, *, seed=None, options=None):
        return {name: dial.reset()[0] for name, dial in self.dials.items()}, {}

    def step(self, actions):
        results = [dial.step(actions[name]) for name, dial in self.dials.items()]
        observations, rewards, ended, cut, infos = (
            dict(zip(self.dials, column, strict=True)) for column in zip(*results, strict=True)
        )
        return observations, rewards, ended | {"__all__": ended["left"]}, cut, infos

    def render(self):
        return np.hstack([dial.render() for dial in self.dials.values()])

    def close(self):
        for dial in self.dials.values():
            dial.close()
