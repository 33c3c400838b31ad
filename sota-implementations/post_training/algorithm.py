"""The part of a recipe that is its own."""

from abc import ABC, abstractmethod

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torchrl.modules.llm import TransformersWrapper
from torchrl.objectives import LossModule


class Algorithm(ABC):
    def __init__(self, cfg: DictConfig) -> None:
        self.cfg = cfg

    @property
    def clip_epsilon(self) -> float | None:
        """Where the loss clips the probability ratio, if it does."""
        return None

    @property
    def total_steps(self) -> int | None:
        """How many micro-batches the run will take, if that is known in advance."""
        return None

    @abstractmethod
    def make_loss(self, scorer: TransformersWrapper) -> LossModule:
        """A loss that weighs rollouts equally, and counts the assistant mask's tokens."""

    def annotate(self, rollouts: TensorDictBase) -> TensorDictBase:
        """Add what the loss needs to a round's rollouts, which come group by group."""
        return rollouts

    @abstractmethod
    def select(self, rollouts: TensorDictBase) -> list[TensorDictBase]:
        """The rollouts to train on. There may be none."""
