"""What the two ``log_training_metrics`` functions share."""

from typing import Any

from torchrl_obs.logger import PostTrainingLogger
from torchrl_obs.logger.legacy import LegacyKeys
from torchrl_obs.logger.reports import CollectionReport, Report
from torchrl_obs.logger.tensors import Metrics


class _ScriptLogger(PostTrainingLogger):
    def _submit(self, report: Report, step: int | None, when: float | None = None) -> Metrics:
        # The scripts show us one batch in logging_frequency, so most tokens go uncounted.
        if isinstance(report, CollectionReport) and report.table:
            report.table.tokens = None
        return super()._submit(report, step, when)


# Each logger holds its backends, so their ids are never used again.
_loggers: dict[tuple[LegacyKeys, tuple[int, ...]], PostTrainingLogger] = {}


def log_script_step(
    legacy_keys: LegacyKeys,
    backend: Any,
    *,
    replay_buffer: Any,
    batch: Any,
    loss: Any,
    grad_norm: Any,
    step: int,
    data_read_count: int,
    collector: Any,
    accumulation: int,
    history: str | None,
    merge_ranks: bool,
) -> Metrics:
    """Log one step of a script, through the logger that is kept for its backend."""
    backends = backend if isinstance(backend, list | tuple) else [backend]
    key = legacy_keys, tuple(map(id, backends))
    if key not in _loggers:
        _loggers[key] = _ScriptLogger(
            backend, legacy_keys=legacy_keys, shown_rollouts=0, merge_ranks=merge_ranks
        )
    obs = _loggers[key]
    metrics = obs.log_training_step(
        loss, step, grad_norm=grad_norm, gradient_accumulation_steps=accumulation
    )
    metrics |= obs.log_collection_step(
        batch, replay_buffer=replay_buffer, collector=collector, data_read_count=data_read_count
    )
    if history is not None:
        obs.log_text("history", history)
    return metrics
