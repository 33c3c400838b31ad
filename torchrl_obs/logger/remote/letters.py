"""Reports as they travel. They are MessagePack, so reading one runs no code."""

import math
from typing import Any

import msgspec
import numpy as np

from torchrl_obs.guard import Guard
from torchrl_obs.logger.batch.samples import spread_by_reward
from torchrl_obs.logger.batch.table import RolloutTable
from torchrl_obs.logger.reports import BatchReport, Report, RolloutsReport
from torchrl_obs.logger.settings import Settings
from torchrl_obs.recording import records
from torchrl_obs.recording.layout import Guest
from torchrl_obs.recording.state import Ending
from torchrl_obs.recording.text_budget import TextBudget
from torchrl_obs.recording.values import as_json

NO_GROUP = -1
_MAX_TEXT_CHARACTERS = 32 << 20


class Sender(msgspec.Struct):
    """A process that sends reports.

    Attributes:
        group: The lowest rank of its data-parallel group.
        is_watched: Its silence means that it has died or hangs. A task's worker may just be gone.
    """

    id: str
    guest: Guest
    group: int = NO_GROUP
    is_watched: bool = True

    def __str__(self) -> str:
        process = self.guest.process
        return f"{self.guest.name or f'rank {self.guest.rank}'} ({process.host}, pid {process.pid})"


class Letter(msgspec.Struct, array_like=True):
    """One call's report. With no ``step`` it belongs to the run's latest at ``time``."""

    report: Report
    step: int | None
    time: float


class Post(msgspec.Struct, array_like=True):
    """Encoded letters. With none it is a sign of life, or with an ``ending`` a farewell."""

    sender: Sender
    letters: list[msgspec.Raw] = []
    ending: Ending | None = None
    error: str | None = None


def encode_letter(letter: Letter) -> bytes:
    return records.encode(letter, _to_builtin)


decode_letter = msgspec.msgpack.Decoder(Letter, dec_hook=lambda _, data: np.frombuffer(data)).decode
decode_post = msgspec.msgpack.Decoder(Post).decode


def _to_builtin(value: Any) -> Any:
    return value.tobytes() if isinstance(value, np.ndarray) else int(value)


def fix_texts(report: Report, settings: Settings, senders: int, guard: Guard) -> None:
    """Read this sender's share of the text out of the batch, which the report then lets go of."""
    if not isinstance(report, BatchReport) or not report.table or not callable(report.table.texts):
        return
    table = report.table
    chosen = spread_by_reward(table, math.ceil(settings.shown_rollouts / senders))
    if isinstance(report, RolloutsReport):
        chosen += sorted(_recorded_texts(table, settings, senders))
    texts, size = {}, 0
    for rollout in dict.fromkeys(chosen):
        with guard("a rollout's text", "Check the batch's text and history."):
            text = as_json(table.texts(rollout))
            if size + len(text) <= _MAX_TEXT_CHARACTERS:
                texts[rollout], size = text, size + len(text)
    table.texts = texts


def _recorded_texts(table: RolloutTable, settings: Settings, senders: int) -> set[int]:
    limit = settings.max_texts_per_step
    if limit is not None:
        limit = min(limit, max(math.ceil(limit / senders), settings.group_size or 1))
    nothing = [None] * table.count
    rewards = table.values["reward"].tolist() if "reward" in table.values else nothing
    samples = [
        records.Sample(
            0, None if group is None else str(group), prompt, reward, None, None, None, None, None
        )
        for group, prompt, reward in zip(
            table.group_ids or nothing, table.prompt_ids or nothing, rewards, strict=True
        )
    ]
    # The rewards vary the draw from call to call.
    return TextBudget(limit).choose(hash(tuple(rewards)), samples)
