"""When to stop a run."""

import dataclasses
from collections.abc import Collection

from torchrl_obs.arguments import one_of, real_number, whole_number
from torchrl_obs.doctor.findings import SEVERITIES, Finding, Severity
from torchrl_obs.doctor.registry import signatures


@dataclasses.dataclass(frozen=True, kw_only=True)
class HaltPolicy:
    """Halts on a finding that is severe enough, sure enough, and has lasted.

    Args:
        min_severity: ``"critical"`` halts only the runs that are lost.
        min_confidence: From 0 to 1.
        patience: For how many optimizer steps every check must have found it, so that what passes
            does not halt a run.
        signatures: The names of those that may halt. ``None`` is all of them.

    Examples:
        >>> HaltPolicy(patience=50, signatures=["grad_pathology"]).signatures
        ('grad_pathology',)
    """

    min_severity: Severity = "critical"
    min_confidence: float = 0.7
    patience: int = 10
    signatures: Collection[str] | None = None

    def __post_init__(self) -> None:
        one_of("min_severity", self.min_severity, SEVERITIES)
        whole_number("patience", self.patience, minimum=0)
        if not 0 <= real_number("min_confidence", self.min_confidence) <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, got {self.min_confidence!r}.")
        if self.signatures is not None:
            names = [self.signatures] if isinstance(self.signatures, str) else self.signatures
            if not isinstance(names, Collection):
                raise TypeError(f"signatures must be a list of names, got {names!r}.")
            known = tuple(signatures())
            checked = tuple(one_of("Each of signatures", name, known) for name in names)
            object.__setattr__(self, "signatures", checked)

    def counts(self, finding: Finding) -> bool:
        """Whether this finding halts the run if it lasts."""
        return (
            finding.end_step is None
            and finding.is_at_least(self.min_severity)
            and finding.confidence >= self.min_confidence
            and (self.signatures is None or finding.signature in self.signatures)
        )
