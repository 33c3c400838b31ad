"""Notice that a foreign log has stopped growing. It has no heartbeat, and often no times."""

import dataclasses
import time
from collections import deque

import numpy as np

from torchrl_obs.doctor.config import Config
from torchrl_obs.doctor.findings import Finding, Report
from torchrl_obs.doctor.registry import signatures
from torchrl_obs.doctor.statistics import confidence, median
from torchrl_obs.doctor.timings import wall_times
from torchrl_obs.run.foreign import size_and_time
from torchrl_obs.run.run import Run

STALLED = "run_stalled"

_GAPS_KEPT = 200
# Until the pace is known, the limit is this many times the least.
_PATIENCE_AT_FIRST = 12


class Silence:
    """Applies the thresholds of ``run_stalled`` to the times at which new steps were seen."""

    def __init__(self, config: Config) -> None:
        self._is_on = STALLED not in config.disabled
        self._signature = signatures()[STALLED]
        self._thresholds = {**self._signature.thresholds, **config.thresholds.get(STALLED, {})}
        self._moves: deque[float] = deque(maxlen=_GAPS_KEPT)

    def note_progress(self, run: Run, is_first_look: bool) -> None:
        if is_first_look:
            self._moves.clear()
        if run.format:
            self._moves.append(size_and_time(run.path)[1] if is_first_look else time.time())

    def added_to(self, report: Report, run: Run) -> Report:
        finding = self._finding(run) if self._is_on and self._moves else None
        if finding is None:
            return report
        not_checked = [check for check in report.not_checked if check.signature != STALLED]
        passed = [name for name in report.passed if name != STALLED]
        findings = [found for found in report.findings if found.signature != STALLED]
        return dataclasses.replace(
            report, findings=[*findings, finding], not_checked=not_checked, passed=passed
        )

    def _finding(self, run: Run) -> Finding | None:
        logged, step = wall_times(run).values, run.attempts()[-1].lead.last_step()
        gaps = np.diff(logged if len(logged) > 1 else np.array(self._moves))
        least, quiet = self._thresholds["min_seconds"], time.time() - self._moves[-1]
        limit = least * _PATIENCE_AT_FIRST
        if len(gaps):
            limit = max(least, self._thresholds["silence"] * median(gaps))
        if quiet < limit or step is None:
            return None
        return Finding(
            signature=STALLED,
            severity="warning",
            onset_step=step,
            confidence=confidence(quiet, limit),
            explanation=f"The log has had no new step for {quiet:,.0f} s. The run hangs, or has "
            "ended without saying so.",
            evidence={"level": quiet},
            actions=self._signature.actions,
        )
