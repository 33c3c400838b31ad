"""Run the signatures over some observations."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from torchrl_obs.doctor.config import Config
from torchrl_obs.doctor.findings import SEVERITIES, Finding, NotChecked, Report
from torchrl_obs.doctor.observations import MissingDataError, Observations
from torchrl_obs.doctor.registry import Signature

# Symptoms of one failure begin within this share of the run of each other.
_CLOSE_SHARE = 0.25


def run_checks(seen: Observations, checks: Iterable[Signature], config: Config) -> Report:
    found, not_checked, passed = [], [], []
    for check in checks:
        if check.name in config.disabled:
            not_checked.append(NotChecked(check.name, "The config turns it off."))
            continue
        try:
            with np.errstate(all="ignore"):  # Sick runs log values that overflow.
                symptom = check.check(seen, **config.thresholds.get(check.name, {}))
            if symptom is None:
                passed.append(check.name)
            else:
                finding = Finding(**vars(symptom), signature=check.name, actions=check.actions)
                found.append((finding, check))
        except MissingDataError as missing:
            not_checked.append(NotChecked(check.name, str(missing) or f"Log {check.needs}."))
        except Exception as error:  # noqa: BLE001  One broken check must not cost the others.
            not_checked.append(NotChecked(check.name, f"The check failed: {error!r}"))
    findings = _grouped(found, _length(seen))
    findings.sort(key=lambda f: (-SEVERITIES.index(f.severity), f.onset_step, bool(f.symptom_of)))
    return Report(findings, not_checked, passed)


def _grouped(found: list[tuple[Finding, Signature]], length: int) -> list[Finding]:
    """Put a finding under an earlier one on the same subject that began shortly before it."""
    grouped: list[Finding] = []
    latest: dict[str, Finding] = {}
    for finding, check in sorted(found, key=lambda pair: pair[0].onset_step):
        if finding.is_at_least("warning"):
            earlier = latest.get(check.subject)
            if earlier and _leads_to(earlier, finding, length):
                first = earlier.symptom_of or earlier.signature
                finding = dataclasses.replace(finding, symptom_of=first)
            latest[check.subject] = finding
        grouped.append(finding)
    return grouped


def _leads_to(earlier: Finding, later: Finding, length: int) -> bool:
    overlaps = earlier.end_step is None or later.onset_step <= earlier.end_step
    return overlaps and later.onset_step - earlier.onset_step <= _CLOSE_SHARE * length


def _length(seen: Observations) -> int:
    spans = (int(steps[-1] - steps[0]) for steps, _ in seen.series.values() if len(steps))
    return max(spans, default=0)
