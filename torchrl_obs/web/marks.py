"""The vertical lines on a run's charts."""

from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.figures import Mark


def onset_marks(run: OpenRun, signal: str | None = None) -> list[Mark]:
    """Where each failure began, and on a signal's own chart also each finding that it shows."""
    if (report := run.report()) is None:
        return []
    marks = []
    for failure in report.failures():
        own = [f for f in failure if signal and f.evidence.get("signal") == signal]
        if failure[0].severity != "info" and failure[0] not in own:
            own.append(failure[0])
        marks += [Mark(found.onset_step, found.signature, found.severity) for found in own]
    return marks
