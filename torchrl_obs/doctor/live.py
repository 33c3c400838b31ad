"""Check a run while it trains."""

from collections.abc import Mapping

from torchrl_obs.doctor.checks import run_checks
from torchrl_obs.doctor.config import ConfigSource, load_config
from torchrl_obs.doctor.findings import SEVERITIES, Finding
from torchrl_obs.doctor.halt import HaltPolicy
from torchrl_obs.doctor.history import History
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.registry import signatures

# The steps between checks: few while the run is young or in doubt, and more as it grows.
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 5, 20
_INTERVALS_PER_RUN = 50
# This many calls in a row for earlier steps are a rollback, not late arrivals.
_CALLS_OF_A_ROLLBACK = 32
OPTIM_STEPS = "training/optim_steps"


class LiveChecker:
    """Takes metrics as they are logged, in bounded memory and time. It is not thread-safe.

    Checks run when a new step begins, on the steps before it. The same calls always give the same
    findings at the same steps. Where ``training/optim_steps`` shows that steps are micro-batches,
    those of one update count as one.

    Args:
        policy: When to halt. With ``None`` it only reports.
        config: Thresholds, as for :func:`~torchrl_obs.diagnose`.
        signals: The metric to read a signal from, where it is not the usual one.

    Attributes:
        halted_by: The finding that met the policy. It stays set.
        halt_step: The step at which it did.

    Examples:
        >>> checker = LiveChecker(HaltPolicy())
        >>> for step in range(200):
        ...     grad_norm = 1.0 if step < 100 else float("nan")
        ...     for finding in checker.observe(step, {"training/grad_norm": grad_norm}):
        ...         print(step, finding.signature, finding.onset_step)
        105 grad_pathology 100
        >>> checker.halt_step
        120
    """

    def __init__(
        self,
        policy: HaltPolicy | None = None,
        config: ConfigSource = None,
        *,
        signals: Mapping[str, str] | None = None,
    ) -> None:
        self.policy = policy
        self.halted_by: Finding | None = None
        self.halt_step: int | None = None
        self._config = load_config(config)
        least = SEVERITIES.index(policy.min_severity if policy else "critical")
        self._checks = [s for s in signatures().values() if SEVERITIES.index(s.worst) >= least]
        self._history = History(signals or {})
        self._step: int | None = None
        self._steps_seen = self._next_check = self._calls_behind = 0
        self._steps_per_update: int | None = None
        self._reported: set[str] = set()
        self._counted_since: dict[str, int] = {}

    @property
    def should_halt(self) -> bool:
        return self.halted_by is not None

    def observe(self, step: int, metrics: Mapping[str, float]) -> list[Finding]:
        """Take metrics under their logged names, and return the critical findings that are new."""
        new: list[Finding] = []
        if 1 <= (updates := metrics.get(OPTIM_STEPS) or 0) <= step:
            self._steps_per_update = min(self._steps_per_update or step, int(step // updates))
        step += -step % self._stride
        self._calls_behind = self._calls_behind + 1 if step < (self._step or 0) else 0
        if self._step is None or self._calls_behind >= _CALLS_OF_A_ROLLBACK:
            self._step, self._next_check = step, step + _SHORTEST_INTERVAL * self._stride
            self._counted_since = {}
        elif step > self._step:
            self._step = step
            self._steps_seen += 1
            if step >= self._next_check:
                new = self._check(step)
        self._history.add(step, metrics)
        return new

    @property
    def _stride(self) -> int:
        return self._steps_per_update or 1

    def _check(self, step: int) -> list[Finding]:
        seen = Observations(self._history.series())
        findings = run_checks(seen, self._checks, self._config).findings
        if self.policy is not None and self.halted_by is None:
            self._decide(step, self.policy, findings)
        critical = [finding for finding in findings if finding.severity == "critical"]
        interval = min(self._steps_seen // _INTERVALS_PER_RUN, _LONGEST_INTERVAL)
        in_doubt = self._counted_since and not self.should_halt
        self._next_check = (
            step + max(_SHORTEST_INTERVAL, 0 if in_doubt else interval) * self._stride
        )
        new = [finding for finding in critical if finding.signature not in self._reported]
        self._reported.update(finding.signature for finding in new)
        return new

    def _decide(self, step: int, policy: HaltPolicy, findings: list[Finding]) -> None:
        counted = {finding.signature: finding for finding in findings if policy.counts(finding)}
        self._counted_since = {name: self._counted_since.get(name, step) for name in counted}
        for name, since in self._counted_since.items():
            if step - since >= policy.patience * self._stride:
                self.halted_by, self.halt_step = counted[name], step
                return
