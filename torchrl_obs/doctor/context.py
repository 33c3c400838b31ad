"""Give findings what a user looks up next: a checkpoint, some rollouts, and what they now say."""

import dataclasses
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from torchrl_obs.doctor.checkpoints import Checkpoints
from torchrl_obs.doctor.findings import Finding, Report
from torchrl_obs.doctor.phrases import risen_phrases
from torchrl_obs.doctor.registry import signatures
from torchrl_obs.doctor.rollouts import read_excerpt, repetition
from torchrl_obs.run.run import Run
from torchrl_obs.text import shorten

Rollout = dict[str, Any]

_SHOWN, _SHOWN_CHARACTERS = 3, 600


def _length(rollout: Rollout) -> float:
    return rollout["completion_len"] or len((rollout["completion_text"] or "").split())


def _reward(rollout: Rollout) -> float:
    reward = rollout["reward_total"]
    return reward if reward is not None and math.isfinite(reward) else math.inf


# The rollouts that show a fault rank lowest. For other signatures that is by reward.
_RANKS: dict[str, Callable[[Rollout], Any]] = {
    "truncation": lambda rollout: (not rollout["truncated"], -_length(rollout)),
    "length_collapse": _length,
    "reward_hack_length": lambda rollout: -_length(rollout),
    "repetition_spiral": lambda rollout: -repetition(rollout["completion_text"] or ""),
    **dict.fromkeys(
        ("degenerate_groups", "reward_std_death", "advantage_collapse", "entropy_collapse"),
        lambda rollout: (-rollout["step"], rollout["group_id"] or ""),  # One group, to compare.
    ),
}


def with_context(report: Report, run: Run) -> Report:
    subjects = {name: signature.subject for name, signature in signatures().items()}
    read, checkpoints = cache(partial(_rollouts, run)), cache(partial(Checkpoints, run))
    added = {}
    for first, *others in report.failures():
        if subjects[first.signature] != "learning" or first.severity == "info":
            continue
        checkpoint, missing = checkpoints().before(first.onset_step)
        for finding in [first, *others]:
            after = read(finding.onset_step, finding.end_step)
            added[finding.signature] = dataclasses.replace(
                finding,
                checkpoint=checkpoint,
                missing_checkpoint=missing,
                rollouts=_showing(finding, after),
                phrases=_phrases(finding, read, after) if finding is first else (),
            )
    findings = [added.get(finding.signature, finding) for finding in report.findings]
    return dataclasses.replace(report, findings=findings)


def _rollouts(run: Run, first: int | None, last: int | None) -> list[Rollout]:
    rows: list[Rollout] = read_excerpt(run, (first, last)).to_pylist()
    return rows


def _showing(finding: Finding, rollouts: list[Rollout]) -> tuple[Rollout, ...]:
    with_text = [rollout for rollout in rollouts if rollout["completion_text"] is not None]
    latest_first = (with_text or rollouts)[::-1]
    ranked = sorted(latest_first, key=_RANKS.get(finding.signature, _reward))
    return tuple(
        {
            name: shorten(value, _SHOWN_CHARACTERS) if isinstance(value, str) else value
            for name, value in rollout.items()
            if name != "text_left_out"
        }
        for rollout in ranked[:_SHOWN]
    )


def _phrases(
    finding: Finding, read: Callable[..., list[Rollout]], after: list[Rollout]
) -> tuple[dict[str, Any], ...]:
    before = read(None, finding.onset_step - 1) if after else []
    before = before[len(before) // 2 :]  # What was learned long before is not news.
    texts = ([row["completion_text"] for row in rows] for rows in (before, after))
    earlier, later = (list(filter(None, side)) for side in texts)
    return tuple(risen_phrases(earlier, later))
