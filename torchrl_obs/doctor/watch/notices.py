"""What a watch has to tell, and when two of those are the same news."""

import hashlib
from typing import Any, NamedTuple

from torchrl_obs.doctor.findings import SEVERITIES, Finding, Report
from torchrl_obs.doctor.watch.silence import STALLED
from torchrl_obs.run.attempts import Attempt, RunStatus
from torchrl_obs.run.run import Run
from torchrl_obs.run.strict_json import to_json
from torchrl_obs.run.summary import run_name
from torchrl_obs.run.synthetic import is_synthetic, labelled

# These say that the task's reward has not risen, which is also true of a healthy run at first.
_PREMATURE = ("no_learning", "format_gaming")
_YOUNG_STEPS, _YOUNG_SHARE = 100, 0.1
_UNASKED = ("failed", "halted", "lost")


class Notice(NamedTuple):
    """A finding, or else the end of a run.

    Attributes:
        keys: The first identifies it. The others are the lesser news that it makes old.
        alert: The text for a webhook, unless it is not worth one.
    """

    keys: list[str]
    alert: str | None
    finding: Finding | None = None


def finding_notices(run: Run, report: Report, has_ended: bool) -> list[Notice]:
    """A cause comes before its symptoms."""
    attempts, title = run.attempts(), _title(run)
    latest, notices = attempts[-1].lead, []
    grown_at = max(_YOUNG_STEPS, _YOUNG_SHARE * (latest.info.total_steps or 0))
    # Many logs end without saying so.
    may_have_ended = has_ended or (run.format is not None and _is_stalled(report))
    is_young = not may_have_ended and (latest.last_step() or 0) < grown_at
    for finding in (finding for failure in report.failures() for finding in failure):
        if is_young and finding.signature in _PREMATURE and finding.severity != "critical":
            continue
        # What began before a resume is old news. What begins again after it is not.
        since = [attempt for attempt in attempts if attempt.replaces_from <= finding.onset_step]
        subject = f"{identity(run, (since or attempts[:1])[-1])} {finding.signature}"
        if finding.signature == STALLED:  # A run may stall, go on, and stall again.
            subject = f"{identity(run, attempts[-1])} {STALLED} {finding.onset_step}"
        severities = SEVERITIES[SEVERITIES.index(finding.severity) :: -1]
        alert = f"{title}: {_describe(finding)}" if finding.is_at_least("warning") else None
        notices.append(Notice([f"{subject} {level}" for level in severities], alert, finding))
    return notices


def ending_notice(run: Run, status: RunStatus, report: Report) -> Notice:
    """Only an end that nobody asked for is worth an alert."""
    is_news = status in _UNASKED and not (status == "lost" and _is_stalled(report))
    alert = f"{_title(run)}: The run is over, with the status {status}. {run.error or ''}".strip()
    key = f"{identity(run, run.attempts()[-1])} {status}"
    return Notice([key], alert if is_news else None)


def restart_notice(run: Run, attempt: Attempt) -> Notice:
    """The end of an attempt that the next one followed before a watch could see it."""
    told = (
        f"Attempt {attempt.number} ended with the status {attempt.status}, and the run restarted."
    )
    alert = f"{_title(run)}: {told} {attempt.error or ''}".strip()
    key = f"{identity(run, attempt)} {attempt.status}"
    return Notice([key], alert if attempt.status in _UNASKED else None)


def _is_stalled(report: Report) -> bool:
    return any(f.signature == STALLED and f.end_step is None for f in report.findings)


def _title(run: Run) -> str:
    return labelled(run_name(run), is_synthetic(run.attempts()))


def _describe(finding: Finding) -> str:
    lines = [str(finding)]
    if finding.checkpoint:
        lines.append(f"Last checkpoint before it: {_checkpoint(finding.checkpoint)}")
    elif missing := finding.missing_checkpoint:
        lines.append(f"No checkpoint from before it is on disk. The last: {_checkpoint(missing)}")
    if finding.phrases:
        lines.append(f"New in the responses: {finding.phrases[0]['phrase']}")
    return "\n".join(lines + [f"Try: {action}" for action in finding.actions[:1]])


def _checkpoint(saved: dict[str, Any]) -> str:
    name = saved.get("path") or saved["message"]
    return f"step {saved['step']}, {name}" if name else f"step {saved['step']}"


def identity(run: Run, attempt: Attempt) -> str:
    """Differs for a new run at the same path. A log has no id, so its first values stand in."""
    if run.format is None:
        return attempt.lead.info.id
    points = attempt.lead.segments["metrics"].points
    first = {name: logged.values[0].item() for name, logged in points.items()}
    step = attempt.lead.state.first_step
    row = {name: first[name] for name in sorted(first) if points[name].steps[0] == step}
    return f"{attempt.number}-{hashlib.sha256(to_json(row).encode()).hexdigest()[:16]}"
