"""What the doctor has to say."""

import dataclasses
from typing import Any, Literal, get_args

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclasses.dataclass(frozen=True)
class Symptom:
    """What a signature returns.

    Attributes:
        severity: ``critical`` means that the run is lost as it stands, ``warning`` that something
            is or was wrong, and ``info`` that what looks wrong has a harmless cause.
        onset_step: Where it began.
        confidence: From 0 to 1. It grows with the evidence, and is no calibrated probability.
        explanation: Plain sentences, with the numbers.
        evidence: Those numbers by name. ``signal`` names the curve that shows the fault.
        end_step: Where it ended, or ``None`` if it goes on.
    """

    severity: Severity
    onset_step: int
    confidence: float
    explanation: str
    evidence: dict[str, Any] = dataclasses.field(default_factory=dict)
    end_step: int | None = None

    def is_at_least(self, severity: Severity) -> bool:
        return SEVERITIES.index(self.severity) >= SEVERITIES.index(severity)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding(Symptom):
    """A :class:`Symptom` with its name, its context and what to do about it.

    Attributes:
        signature: The check that found it, such as ``"kl_blowup"``.
        actions: Things to try.
        symptom_of: The signature of the earliest finding of the same failure, unless this is it.
        checkpoint: The ``step`` and ``message`` of the last checkpoint before that failure that is
            not known to be gone, and its ``path`` if it was found on disk.
        missing_checkpoint: The last one before that failure, if it is not on disk.
        rollouts: A few that show the fault. Their text is a model's: escape it where it is shown.
        phrases: Each ``phrase`` that became common at the onset, with the share of responses that
            had it ``before`` and ``after``. These are a model's text too.
    """

    signature: str
    actions: tuple[str, ...] = ()
    symptom_of: str | None = None
    checkpoint: dict[str, Any] | None = None
    missing_checkpoint: dict[str, Any] | None = None
    rollouts: tuple[dict[str, Any], ...] = ()
    phrases: tuple[dict[str, Any], ...] = ()

    def __str__(self) -> str:
        return (
            f"{self.signature} ({self.severity}, {self.confidence:.0%} confidence) "
            f"from step {self.onset_step}: {self.explanation}"
        )

    def to_dict(self) -> dict[str, Any]:
        fields = {"signature": self.signature} | dataclasses.asdict(self)
        return {name: list(v) if isinstance(v, tuple) else v for name, v in fields.items()}


@dataclasses.dataclass(frozen=True)
class NotChecked:
    """A check that lacked its data. ``reason`` says what is missing, and what to log."""

    signature: str
    reason: str


@dataclasses.dataclass(frozen=True)
class Report:
    """The outcome of every check.

    Attributes:
        findings: Worst first, and the earliest first among equals.
        passed: The signatures that had their data and found nothing.
        halt_step: Where a replay halted.
        halted_by: The finding that halted it, as it stood then.
        not_halted: If it did not halt, why not, for each critical finding by its signature.
    """

    findings: list[Finding]
    not_checked: list[NotChecked]
    passed: list[str]
    halt_step: int | None = None
    halted_by: Finding | None = None
    not_halted: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def is_critical(self) -> bool:
        return any(finding.severity == "critical" for finding in self.findings)

    def failures(self) -> list[list[Finding]]:
        """The findings by failure, the worst failure first. Each starts with its earliest."""
        groups: dict[str, list[Finding]] = {}
        for finding in self.findings:
            groups.setdefault(finding.symptom_of or finding.signature, []).append(finding)
        return [
            sorted(group, key=lambda finding: (finding.symptom_of is not None, finding.onset_step))
            for group in groups.values()
        ]

    def to_dict(self) -> dict[str, Any]:
        """What ``doctor --json`` prints."""
        return {
            "findings": [finding.to_dict() for finding in self.findings],
            "not_checked": [dataclasses.asdict(check) for check in self.not_checked],
            "passed": self.passed,
            "halt_step": self.halt_step,
            "halted_by": self.halted_by and self.halted_by.to_dict(),
            "not_halted": self.not_halted,
        }
