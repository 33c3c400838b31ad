"""From the reports that one call gave, on one rank or on all, to its metrics."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from torchrl_obs.guard import Guard
from torchrl_obs.logger.batch.groups import group_statistics, whole_groups
from torchrl_obs.logger.batch.statistics import rollout_statistics
from torchrl_obs.logger.batch.table import RolloutTable, joined
from torchrl_obs.logger.buffer import buffer_metrics
from torchrl_obs.logger.dtensor import Piece, assemble, pieces_by_whole
from torchrl_obs.logger.fields import Numbers
from torchrl_obs.logger.legacy import legacy_metrics
from torchrl_obs.logger.means import combine, weighted_mean
from torchrl_obs.logger.policy import policy_metrics
from torchrl_obs.logger.reports import (
    BatchReport,
    CollectionReport,
    MetricsReport,
    PhaseReport,
    PolicyReport,
    RolloutsReport,
    TrainingReport,
)
from torchrl_obs.logger.settings import Settings
from torchrl_obs.logger.tensors import Metrics
from torchrl_obs.logger.training import throughput

GRAD_NORM = "training/grad_norm"


class Summary(NamedTuple):
    """The metrics, and for a batch its rollouts and the members of each whole group."""

    metrics: Metrics
    table: RolloutTable | None = None
    groups: Sequence[Sequence[int]] = ()


def summarize(
    reports: Sequence[Any],
    settings: Settings,
    guard: Guard,
    other_pieces: Sequence[Mapping[str, Piece]] = (),
) -> Summary:
    """Merge reports of one kind, lowest rank first.

    Args:
        reports: With no copies of replicated data among them.
        settings: The logger's.
        guard: Reports what is left out.
        other_pieces: The pieces of DTensors on ranks whose reports are not merged.
    """
    match reports[0]:
        case MetricsReport():
            ranks = _whole_numbers([report.numbers for report in reports], other_pieces, guard)
            summary = Summary(ranks[0] if len(ranks) == 1 else _combined(ranks))
        case PhaseReport():
            lengths = [{f"time/{r.phase.name}_s": r.phase.duration_s} for r in reports]
            summary = Summary(_combined(lengths))
        case TrainingReport():
            summary = Summary(_training(reports, other_pieces, guard))
        case PolicyReport():
            summary = Summary(policy_metrics([report.totals for report in reports]))
        case RolloutsReport():
            summary = _batch(reports, settings, guard)
        case CollectionReport():
            summary = _batch(reports, settings, guard)
            summary.metrics.update(_collection(reports, summary.table))
        case _:
            summary = Summary({})
    if settings.legacy_keys:
        summary.metrics.update(legacy_metrics(summary.metrics, settings.legacy_keys))
    return summary


def _combined(ranks: Sequence[Metrics]) -> Metrics:
    return {name: combine(name, [r[name] for r in ranks if name in r]) for name in _names(ranks)}


def _names(ranks: Sequence[Metrics]) -> list[str]:
    return list(dict.fromkeys(name for values in ranks for name in values))


def _whole_numbers(
    ranks: Sequence[Numbers], other_pieces: Sequence[Mapping[str, Piece]], guard: Guard
) -> list[Metrics]:
    """Each rank's numbers, with the whole DTensor's value in place of each piece."""
    if not any(numbers.pieces for numbers in ranks):
        return [dict(numbers.values) for numbers in ranks]
    pieces = pieces_by_whole([*(numbers.pieces for numbers in ranks), *other_pieces])
    wholes = {key: assemble(parts) for key, parts in pieces.items()}
    completed = [dict(numbers.values) for numbers in ranks]
    for numbers, values in zip(ranks, completed, strict=True):
        for name, piece in numbers.pieces.items():
            if (value := wholes[name, piece.whole]) is not None:
                values[name] = value
            elif piece.count:
                guard.warn(
                    f"{name} in pieces",
                    f"{name} is left out. It is a DTensor whose value is spread over ranks, and "
                    "not all of them logged it. Log it on all, or pass its full_tensor().",
                )
    return completed


def _training(
    reports: Sequence[TrainingReport], other_pieces: Sequence[Mapping[str, Piece]], guard: Guard
) -> Metrics:
    ranks = _whole_numbers([report.numbers for report in reports], other_pieces, guard)
    if len(ranks) == 1:
        return ranks[0] | reports[0].counters
    metrics = {}
    for name in _names(ranks):
        found = [(r[name], p.weight) for r, p in zip(ranks, reports, strict=True) if name in r]
        if name == GRAD_NORM:
            metrics[name] = found[0][0]
        # A rank with no rows has no weight, and its loss may be NaN.
        elif weighed := [(value, weight) for value, weight in found if weight]:
            metrics[name] = weighted_mean(*zip(*weighed, strict=True))
    return metrics | reports[0].counters


def _policy_versions(reports: Sequence[BatchReport]) -> list[float | None]:
    """Each rank's own, or else the first that any rank knows."""
    known = next((r.policy_version for r in reports if r.policy_version is not None), None)
    return [known if r.policy_version is None else r.policy_version for r in reports]


def _batch(reports: Sequence[BatchReport], settings: Settings, guard: Guard) -> Summary:
    pairs = zip(reports, _policy_versions(reports), strict=True)
    parts = [(report.table, version) for report, version in pairs if report.table is not None]
    if not parts:
        return Summary({})
    fresh = isinstance(reports[0], RolloutsReport)
    prefix, table = (
        "rollout" if fresh else "batch",
        joined([part for part, _ in parts], settings.group_size),
    )
    values = table.values
    if "policy_version" in values and parts[0][1] is not None:
        current = np.repeat([version for _, version in parts], [part.count for part, _ in parts])
        values = values | {"staleness": current - values["policy_version"]}
    metrics = rollout_statistics(
        msgspec.structs.replace(table, values=values), settings.max_new_tokens
    )

    groups = whole_groups(table, settings.group_size, sampled=not fresh)
    expects_groups = settings.group_size or settings.success_threshold is not None
    if groups:
        lost = f"{prefix}/zero_variance_group_frac and the other group statistics"
        with guard(lost, "Check the batch's group ids and prompts.", site="groups"):
            metrics |= group_statistics(table, groups, settings.success_threshold)
    elif fresh and table.count and expects_groups:
        guard.warn(
            "no groups",
            "rollout/zero_variance_group_frac and the other group statistics are left out. The "
            "rollouts hold no whole group. Check group_size, and give each rollout a "
            f"{settings.reading.keys.group_id} or a prompt.",
        )
    return Summary({f"{prefix}/{name}": value for name, value in metrics.items()}, table, groups)


def _collection(reports: Sequence[CollectionReport], table: RolloutTable | None) -> Metrics:
    versions = _policy_versions(reports)
    buffers = [(r.buffer, v) for r, v in zip(reports, versions, strict=True) if r.buffer]
    metrics = buffer_metrics(buffers) if buffers else {}
    if counts := [r.data_read_count for r in reports if r.data_read_count is not None]:
        metrics["buffer/data_read_count"] = sum(counts)
    if versions[0] is not None:
        metrics["inference/policy_version"] = versions[0]
    if interval := reports[0].interval:
        tokens = None if table is None else table.tokens
        if tokens is not None:
            tokens += sum(r.interval.earlier_tokens for r in reports if r.interval)
        metrics |= throughput(interval, tokens, metrics.get("buffer/write_count"))
    return metrics
