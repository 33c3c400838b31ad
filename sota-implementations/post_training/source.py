"""Where the trainer gets its rounds. ``remote/source.py`` has the source of ``mode=async``."""

from abc import ABC, abstractmethod
from contextlib import ExitStack

from torchrl.collectors.llm import LLMCollector
from torchrl.data import ReplayBuffer

from post_training.algorithm import Algorithm
from post_training.checkpoints import TrainingState
from post_training.sampler import Round, Sampler, collector_options
from post_training.tasks import Task
from torchrl_obs import PostTrainingLogger


class RoundSource(ABC):
    buffer: ReplayBuffer
    """Holds the rollouts that are being trained on, and those that wait."""

    def __init__(
        self, algorithm: Algorithm, task: Task, state: TrainingState, obs: PostTrainingLogger
    ) -> None:
        self.cfg, self.algorithm, self.task = algorithm.cfg, algorithm, task
        self.state, self.obs = state, obs

    @abstractmethod
    def start(self, cleanup: ExitStack) -> None:
        """Set up collection, and leave with ``cleanup`` whatever must be stopped."""

    @abstractmethod
    def next_round(self) -> Round:
        """The round that ``state.progress`` has come to."""


class LocalSource(RoundSource):
    """Generates each round when it is asked for, with the very model that is trained."""

    def start(self, cleanup: ExitStack) -> None:
        state = self.state
        self.buffer = state.buffer
        self.sampler = Sampler(
            self.algorithm, self.task, state.policy, state.progress.groups, self.obs
        )
        self.collector = LLMCollector(
            self.sampler.make_env(),
            policy=self.sampler.make_policy(),
            **collector_options(self.cfg),
        )
        self.sampler.start(self.collector)

    def next_round(self) -> Round:
        return self.sampler.make_round(self.collector, self.state.progress.policy_version)
