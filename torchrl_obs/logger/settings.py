"""The options of a logger that its handles share."""

import dataclasses

from torchrl_obs.logger.batch.turns import Reading
from torchrl_obs.logger.legacy import LegacyKeys


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """See :class:`PostTrainingLogger`."""

    reading: Reading
    max_new_tokens: int | None
    group_size: int | None
    success_threshold: float | None
    shown_rollouts: int
    max_texts_per_step: int | None
    legacy_keys: LegacyKeys | None
    strict: bool
