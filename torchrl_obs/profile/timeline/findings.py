"""A timeline's stragglers in words, and the stages that are worth showing."""

from collections import Counter
from collections.abc import Callable

from torchrl_obs.profile.timeline.rows import RankUsage, Stage


def stragglers(stages: list[Stage], duration: Callable[[float], str]) -> list[str]:
    """A sentence for each rank that holds up a role. ``duration`` writes a number of seconds."""
    return [_sentence(stage, duration) for stage in holding_up(stages)]


def holding_up(stages: list[Stage]) -> list[Stage]:
    """One stage for each rank that costs its role a twentieth, from the longest lag down."""
    worst: dict[tuple[str, int], Stage] = {}
    lagging = [stage for stage in stages if stage.cause]
    for stage in sorted(lagging, key=lambda stage: (stage.cause == "late", -_lag(stage))):
        known = worst.setdefault((stage.role, stage.slowest_rank), stage)
        # Of the stages that hold most of a lag, the shortest says best where it arises.
        if stage.cause == known.cause and _explains(stage, known):
            worst[stage.role, stage.slowest_rank] = stage
    longest: dict[str, float] = {}
    for stage in stages:
        longest[stage.role] = max(stage.duration_ms, longest.get(stage.role, 0))
    notable = [stage for stage in worst.values() if _lag(stage) >= 0.05 * longest[stage.role]]
    return sorted(notable, key=_lag, reverse=True)


def without_stragglers(ranks: list[RankUsage]) -> str:
    """What it means that there is none. Nothing, if no role has two ranks."""
    counts = Counter(row.role for row in ranks)
    compared = [row for row in ranks if counts[row.role] > 1]
    if any(row.waiting_ms is None for row in compared):
        return (
            "No rank takes much longer than the others. The files do not show who waits in "
            "collectives, so that does not rule out a slow one."
        )
    return "No rank holds up the others." if compared else ""


def notable_stages(stages: list[Stage], count: int) -> list[Stage]:
    """The longest ones, in their order, where those with a straggler count twice."""
    kept = set(
        sorted(stages, key=lambda stage: -stage.duration_ms * (1 + bool(stage.cause)))[:count]
    )
    return [stage for stage in stages if stage in kept]


def _lag(stage: Stage) -> float:
    return stage.lag_ms or 0


def _explains(inner: Stage, outer: Stage) -> bool:
    return inner.duration_ms <= outer.duration_ms and _lag(inner) >= 0.8 * _lag(outer)


def _sentence(stage: Stage, duration: Callable[[float], str]) -> str:
    who, lag = f"Rank {stage.slowest_rank} of {stage.role}", duration(_lag(stage) / 1e3)
    if stage.cause == "late":
        return f"{who} comes late to {stage.stage}: the others wait {lag} longer."
    where = "" if stage.stage == stage.role else f" in {stage.stage}"
    waited = stage.others_waiting_ms
    waiting = f", which wait {duration(waited / 1e3)} in communication" if waited else ""
    return f"{who} is the slowest{where}: it takes {lag} longer than the others{waiting}."
