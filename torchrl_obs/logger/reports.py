"""What one call measured in one process. Reports of one kind merge exactly over ranks."""

import msgspec
import numpy as np

from torchrl_obs.logger.batch.table import RolloutTable
from torchrl_obs.logger.buffer import BufferStats
from torchrl_obs.logger.fields import Numbers
from torchrl_obs.logger.training import Interval
from torchrl_obs.recording.records import Phase


class _Report(msgspec.Struct, tag=True, kw_only=True):
    """The base of all reports.

    Attributes:
        failed: The call's main argument could not be read, so this rank counts as missing.
        same_as: For replicated data, the lowest rank that holds it. Its copies count once.
    """

    failed: bool = False
    same_as: int | None = None


class TrainingReport(_Report):
    numbers: Numbers
    counters: dict[str, int]
    weight: float = 1.0


class RolloutsReport(_Report):
    table: RolloutTable | None
    policy_version: int | float | None


class CollectionReport(_Report):
    table: RolloutTable | None
    policy_version: int | float | None
    buffer: BufferStats | None
    data_read_count: int | float | None
    interval: Interval | None


class PolicyReport(_Report):
    totals: dict[str, np.ndarray]


class MetricsReport(_Report):
    numbers: Numbers


class PhaseReport(_Report):
    phase: Phase


class TextReport(_Report):
    name: str
    text: str


class EventReport(_Report):
    kind: str
    message: str


BatchReport = RolloutsReport | CollectionReport
Report = (
    TrainingReport
    | RolloutsReport
    | CollectionReport
    | PolicyReport
    | MetricsReport
    | PhaseReport
    | TextReport
    | EventReport
)
