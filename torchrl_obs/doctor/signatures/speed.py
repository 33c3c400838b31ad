"""The run is slow, or has stopped."""

import re
import time

import numpy as np

from torchrl_obs.doctor.findings import Severity, Symptom
from torchrl_obs.doctor.observations import MissingDataError, Observations
from torchrl_obs.doctor.registry import signature
from torchrl_obs.doctor.spells import MIN_POINTS, Spell, above, fall, find_spell, rise
from torchrl_obs.doctor.statistics import Curve, confidence, median
from torchrl_obs.doctor.timings import durations_by_process, phase_shares, wall_times

_WAITING = re.compile(r"wait|idle|starv|barrier|all_?reduce", re.I)
_FOR_DATA = re.compile(r"starv|wait.*(rollout|data|batch|buffer|sample|queue)|queue.*wait|wait_s$")
_OVERHEAD = re.compile(r"sync|(update|publish|load|send)_weights|offload|onload|reshard|wake|sleep")
_POINTS = 20


@signature(
    needs="the time of a step as `step_time`, or call `log_collection_step`, which gives rates",
    actions=[
        "Compare the phases before and after the onset, with `show`.",
        "Look for growing memory or caches, a throttled GPU, or another job on the node.",
    ],
    worst="warning",
    subject="speed",
)
def throughput_rot(
    seen: Observations, *, slowdown: float = 1.4, lost_seconds: float = 30.0
) -> Symptom | None:
    """Steps take longer than they did, and longer responses do not explain it."""
    curve = seen.need(
        "step_time",
        "steps_per_second",
        "tokens_per_second",
        "generation_time",
        min_points=_POINTS + MIN_POINTS,
    )
    is_rate = curve.name.endswith("per_second")
    spell = fall(curve, slowdown, 0.8) if is_rate else rise(curve, slowdown, share=0.8)
    if spell is None or not spell.ongoing or spell.points < _POINTS or spell.level <= 0:
        return None
    usual = median(curve.values[: max(1, curve.index(spell.onset_step))])
    before, after = (1 / usual, 1 / spell.level) if is_rate and usual else (usual, spell.level)
    more_tokens = _length_growth(seen, spell)
    if curve.name == "tokens_per_second":
        more_tokens = 1 / more_tokens  # Short responses fill a batch less well.
    elif (after - before) * (curve.steps[-1] - spell.first_step) < lost_seconds:
        return None
    if after < slowdown * before * max(1.0, more_tokens):
        return None
    told = f"{curve.name} went from {usual:.3g} to {spell.level:.3g}"
    return spell.symptom("warning", f"{told}, and the length of responses does not explain it.")


@signature(
    needs="the trainer's wait with `phase('wait_for_rollouts')`, or pass `replay_buffer`",
    actions=[
        "Add collectors, or let them run further ahead.",
        "Check that no collector has died, and that no filter drops most rollouts.",
    ],
    worst="warning",
    subject="speed",
)
def buffer_starvation(
    seen: Observations, *, waiting_share: float = 0.5, shrinkage: float = 5.0
) -> Symptom | None:
    """The trainer runs out of rollouts."""
    waits = [] if seen.is_live else phase_shares(seen, _FOR_DATA)
    for share in waits:
        if (spell := above(share, waiting_share)) and spell.ongoing:
            told = f"The trainer waits for rollouts {spell.level:.0%} of the time."
            return spell.symptom("warning", told)
    size = seen.get("buffer_size") if waits else seen.need("buffer_size")
    spell = fall(size, shrinkage, share=0.8) if size else None
    if size and not spell and not waits:  # A trainer that does not wait has all that it needs.
        spell = find_spell(size, size.values <= 1, 0.8)
    if not spell or not spell.ongoing or spell.points < _POINTS:
        return None
    told = "The buffer holds one rollout or none on nearly every step."
    if spell.baseline is not None:
        told = f"The buffer ran down from {spell.baseline:.4g} rollouts to {spell.level:.4g}."
    return spell.symptom("warning", told)


@signature(
    needs="the weight sync with `log_weight_sync`, or time it or the offload with `phase`",
    actions=[
        "Sync less often, in larger buckets, or only the adapter.",
        "Keep the weights and the optimizer on the device if they fit.",
    ],
    worst="warning",
    subject="speed",
)
def phase_imbalance(seen: Observations, *, limit: float = 0.35) -> Symptom | None:
    """Moving weights takes much of the step."""
    shares = phase_shares(seen, _OVERHEAD, signal="weight_sync_time")
    if not shares:
        raise MissingDataError
    for share in shares:
        if (spell := above(share, limit)) and spell.ongoing:
            return spell.symptom("warning", f"{share.name} takes {spell.level:.0%} of the step.")
    return None


@signature(
    needs="the same phases on two or more ranks, with `phase` and a `run_dir`",
    actions=[
        "Check that rank's GPU for throttling or errors, and its node for other jobs.",
        "Balance the batches by their tokens.",
    ],
    worst="warning",
    subject="speed",
)
def straggler_rank(
    seen: Observations, *, slowdown: float = 1.3, share_of_step: float = 0.05
) -> Symptom | None:
    """One rank keeps the others waiting."""
    phases = durations_by_process(seen.run)
    if not phases:
        raise MissingDataError
    whole = sum(float(phase.seconds.mean(0).sum()) for phase in phases)
    for name, steps, processes, seconds in phases:
        if _WAITING.search(name):
            continue  # It is the quick ranks that wait.
        usual = np.sort(seconds, 0)[(len(processes) - 1) // 2].copy()  # Lets go of the rest.
        for process, own in zip(processes, seconds, strict=True):
            spell = find_spell(Curve(steps, own, name), own >= slowdown * usual, 0.8)
            if spell and spell.ongoing:
                others = median(usual[spell.start :])
                if spell.level - others >= share_of_step * whole / len(steps):
                    told = f"{name} takes {spell.level:.3g} s on {process}, and {others:.3g} s "
                    told += "on the others."
                    return spell.symptom("warning", told, process=process, baseline=others)
    return None


@signature(
    needs="to a `run_dir`, or in a format that has the time of each step",
    actions=[
        "Dump the stacks of all ranks, as with `py-spy dump`, to find a collective that hangs.",
        "Check the collectors, the reward server and the scheduler's log.",
    ],
    subject="speed",
)
def run_stalled(
    seen: Observations, *, silence: float = 10.0, min_seconds: float = 300.0
) -> Symptom | None:
    """No step has come for far longer than steps take."""
    times, status = wall_times(seen.run), seen.run.status
    if status == "lost" and len(times):
        told = f"The writer died without a word after step {times.steps[-1]}."
        return Symptom("warning", int(times.steps[-1]), 0.9, told, {"status": status})
    if len(times) < MIN_POINTS // 2:
        raise MissingDataError
    gaps = np.diff(times.values)
    usual, longest = median(gaps), float(gaps.max())
    limit = max(silence * usual, min_seconds)
    resumed_at = seen.run.attempts()[-1].lead.info.started if status == "running" else 0
    quiet = time.time() - max(float(times.values.max()), resumed_at)
    # Evaluations and checkpoints have shown how long a pause can be in this run.
    if status == "running" and quiet >= max(limit, 1.5 * min(longest, 10 * limit)):
        told = f"Nothing has been logged for {quiet:,.0f} s, and a step takes {usual:.3g} s."
        evidence = {"level": quiet, "baseline": usual}
        severity: Severity = "critical" if quiet >= 6 * limit else "warning"
        return Symptom(severity, int(times.steps[-1]), confidence(quiet, limit), told, evidence)
    pauses = np.flatnonzero(gaps >= max(3 * limit, longest / 3))
    if not 0 < len(pauses) <= 2 or len(seen.run.attempts()) > 1:
        return None  # Pauses that recur are evaluations, and one between attempts is a restart.
    step, resumed = map(int, times.steps[gaps.argmax() :][:2])
    told = f"Nothing was logged for {longest:,.0f} s, where a step takes {usual:.3g} s."
    evidence = {"level": longest, "baseline": usual}
    return Symptom("warning", step, confidence(longest, 3 * limit), told, evidence, resumed)


def _length_growth(seen: Observations, spell: Spell) -> float:
    if (length := seen.get("response_length")) is None:
        return 1.0
    seen.need_one_axis()
    before = median(length.values[: max(1, length.index(spell.onset_step))])
    after = median(length.since(spell.first_step))
    return after / before if before > 0 and after > 0 else 1.0
