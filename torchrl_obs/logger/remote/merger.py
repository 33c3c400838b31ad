"""Publish one copy of each call that ranks have in common."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set
from typing import NamedTuple

from torchrl_obs.guard import DeferredGuard, Guard
from torchrl_obs.logger.dtensor import Piece, is_whole, pieces_by_whole
from torchrl_obs.logger.fields import Numbers
from torchrl_obs.logger.publisher import Part, Publisher
from torchrl_obs.logger.remote.letters import NO_GROUP, Letter, Sender
from torchrl_obs.logger.remote.matching import Call, Matching, Series, Subject
from torchrl_obs.logger.reports import (
    CollectionReport,
    EventReport,
    MetricsReport,
    PhaseReport,
    PolicyReport,
    Report,
    RolloutsReport,
    TextReport,
    TrainingReport,
)
from torchrl_obs.logger.settings import Settings
from torchrl_obs.logger.steps import Steps
from torchrl_obs.logger.summary import Summary, summarize
from torchrl_obs.logger.tensors import Metrics

MERGED_RANKS = "ranks/merged"
# The calls that describe a batch, of which every rank is expected to have a share.
OF_A_BATCH = (TrainingReport, RolloutsReport, CollectionReport, PolicyReport)
_SUBJECTS: dict[type, Subject] = {
    **dict.fromkeys(OF_A_BATCH, "step"),
    RolloutsReport: "rollouts",
    MetricsReport: "name",
    PhaseReport: "name",
}
_REMEMBERED_TEXTS = 4096


class _Share(NamedTuple):
    sender: Sender | None
    group: int
    report: Report
    time: float


class Merger:
    """The ranks of ``members`` are merged. Other groups may hold copies of the same data, so they
    add only the names that no earlier group has logged, as a later pipeline stage does.

    Args:
        members: The data-parallel group of the rank that publishes.
        world_size: The number of all ranks.
    """

    def __init__(
        self,
        publisher: Publisher,
        settings: Settings,
        guard: Guard,
        steps: Steps,
        matching: Matching,
        members: Set[int],
        world_size: int,
    ) -> None:
        self._publisher, self._settings, self._guard = publisher, settings, guard
        self._steps, self._matching = steps, matching
        self._members, self._world = members, set(range(world_size))
        self._group = min(members, default=None)
        self._owners: dict[Hashable, int | None] = {}
        self._speakers: dict[int, int] = {}
        self._scalars: dict[tuple[int, type], tuple[Metrics, list[Part]]] = {}

    def add(self, sender: Sender, letter: Letter, *, is_own: bool = False) -> list[Call]:
        """Take a rank's report, and return the calls that it joined in time."""
        report, rank = letter.report, sender.guest.rank
        share = _Share(None if is_own else sender, sender.group, report, letter.time)
        step = self._step(letter.step, share)
        if isinstance(report, EventReport | TextReport):
            self._say_once(share, rank, step)
            return []
        if isinstance(report, PhaseReport):
            self._publisher.record_moment(report, step, share.sender)
        if isinstance(report, TrainingReport) and letter.step is not None:
            self._matching.progress[rank] = step

        joined = []
        for kind, piece in _by_kind(report):
            part = _Share(share.sender, share.group, piece, share.time)
            call = self._matching.add(kind, _SUBJECTS[type(report)], rank, letter.step, part)
            if call and call.merged is None:
                joined.append(call)
            elif rank in self._members:
                self._keep_late(part, call.merged if call else None, step)
        return joined

    def is_ready(self, call: Call, limit_s: float | None = None) -> bool:
        if not self._matching.is_complete(call, self._members, limit_s):
            return False
        pieces = [found for share in call.parts.values() if (found := _pieces(share.report))]
        are_whole = all(map(is_whole, pieces_by_whole(pieces).values()))
        return are_whole or self._matching.is_complete(call, self._world, limit_s)

    def publish_ready(
        self,
        series: Iterable[Series],
        limit_s: float | None = None,
        held: Set[Call] = frozenset(),
    ) -> None:
        """Publish the calls that wait for nothing more, except those that a caller will."""
        for calls in series:
            for call in list(calls.open):
                if call.merged is None:
                    if call in held or not self.is_ready(call, limit_s):
                        break
                    self._merge(call)
                if self._matching.is_complete(call, self._world, limit_s):
                    self._close(call)
        scalars, self._scalars = self._scalars, {}
        for (step, _), (metrics, parts) in scalars.items():
            self._publisher.publish_summary(Summary(metrics), parts, step)

    def _merge(self, call: Call) -> None:
        call.merged = {}
        if not (ranks := sorted(self._members & call.parts.keys())):
            return
        summary, parts, step = self._summarize(call, ranks, self._guard)
        if isinstance(parts[0][1], OF_A_BATCH):
            merged = {rank for rank in ranks if not call.parts[rank].report.failed}
            summary.metrics[MERGED_RANKS] = len(merged)
            if missing := self._members - merged:
                self._warn_of(sorted(missing), step)
        self._owners |= dict.fromkeys(summary.metrics, self._group)
        if summary.table and summary.table.count:
            self._owners[call.series] = self._group
        call.merged = summary.metrics
        self._publish(summary, parts, step)

    def _keep_late(self, share: _Share, published: Metrics | None, step: int) -> None:
        """Rollouts still go to the recording, and a user's own value unless it is a copy."""
        if isinstance(share.report, RolloutsReport | MetricsReport):
            summary = summarize([share.report], self._settings, DeferredGuard())
            parts: list[Part] = [(share.sender, share.report)]
            if isinstance(share.report, RolloutsReport):
                self._publisher.record_rollouts(summary, parts, step)
            elif summary.metrics != published:
                self._publish(summary, parts, step)

    def _say_once(self, share: _Share, rank: int, step: int) -> None:
        """An event or a text that another rank gave alike at this step is a copy."""
        if self._speakers.setdefault(hash((repr(share.report), step)), rank) == rank:
            self._publisher.record_moment(share.report, step, share.sender)
        if len(self._speakers) > _REMEMBERED_TEXTS:
            del self._speakers[next(iter(self._speakers))]

    def _close(self, call: Call) -> None:
        groups = defaultdict(list)
        for rank in sorted(call.parts.keys() - self._members):
            groups[call.parts[rank].group].append(rank)
        try:
            for group in sorted(groups, key=lambda group: (group == NO_GROUP, group)):
                summary, parts, step = self._summarize(call, groups[group], DeferredGuard())
                metrics = {
                    name: v for name, v in summary.metrics.items() if self._owns(group, name)
                }
                has_rollouts = (
                    summary.table and summary.table.count and self._owns(group, call.series)
                )
                own = summary._replace(metrics=metrics) if has_rollouts else Summary(metrics)
                self._publish(own, parts, step)
        finally:
            self._matching.close(call)

    def _owns(self, group: int, name: Hashable) -> bool:
        return self._owners.setdefault(name, group) == group

    def _summarize(
        self, call: Call, ranks: list[int], guard: Guard
    ) -> tuple[Summary, list[Part], int]:
        distinct: dict[Hashable, _Share] = {}
        for rank in ranks:
            share = call.parts[rank]
            original = share.report.same_as
            distinct.setdefault(rank if original is None else ("same as", original), share)
        shares = list(distinct.values())
        others = [_pieces(call.parts[rank].report) for rank in call.parts.keys() - ranks]
        summary = summarize([share.report for share in shares], self._settings, guard, others)
        return summary, [(s.sender, s.report) for s in shares], self._step(call.step, shares[0])

    def _publish(self, summary: Summary, parts: list[Part], step: int) -> None:
        if isinstance(parts[0][1], OF_A_BATCH):
            self._publisher.publish_summary(summary, parts, step)
            return
        # Names were matched one by one, and go to the backends together again.
        metrics, sources = self._scalars.setdefault((step, type(parts[0][1])), ({}, []))
        if metrics.keys() & summary.metrics.keys():
            self._publisher.publish_summary(Summary(dict(metrics)), sources, step)
            metrics.clear()
        metrics.update(summary.metrics)
        sources[:] = parts

    def _step(self, step: int | None, share: _Share) -> int:
        return self._steps.at(share.time) if step is None else step

    def _warn_of(self, missing: list[int], step: int) -> None:
        named = ", ".join(map(str, missing[:8])) + (", ..." if len(missing) > 8 else "")
        self._guard.warn(
            "missing ranks",
            f"Metrics at step {step} cover {len(self._members) - len(missing)} of "
            f"{len(self._members)} ranks, as {MERGED_RANKS} shows. Missing: rank {named}, which "
            "failed, came late or did not make the call. If only one rank is meant to log, pass "
            "merge_ranks=False.",
        )


def _by_kind(report: Report) -> Iterator[tuple[Hashable, Report]]:
    """What is matched over ranks. Each of a user's own metrics may come from other ranks."""
    if isinstance(report, MetricsReport):
        for name, value in report.numbers.values.items():
            yield name, MetricsReport(numbers=Numbers({name: value}))
        for name, piece in report.numbers.pieces.items():
            yield name, MetricsReport(numbers=Numbers(pieces={name: piece}))
    elif isinstance(report, PhaseReport):
        yield (PhaseReport, report.phase.name), report
    else:
        yield type(report), report


def _pieces(report: Report) -> dict[str, Piece]:
    return report.numbers.pieces if isinstance(report, TrainingReport | MetricsReport) else {}
