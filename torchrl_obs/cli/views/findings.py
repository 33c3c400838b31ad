"""What the doctor found."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from torchrl_obs.cli.screen import Cell, Screen, Styled
from torchrl_obs.cli.views import prose
from torchrl_obs.cli.views.curves import sparklines
from torchrl_obs.formats import counted

if TYPE_CHECKING:
    from torchrl_obs.doctor.findings import Finding, Report
    from torchrl_obs.doctor.outline import Outline

Curves = Mapping[str, "Outline"]
Field = tuple[str, Cell]

_STYLES = {"critical": "red", "warning": "yellow", "info": "cyan"}
_LABELS_WIDTH = 12
_ROLLOUTS_SHOWN, _PHRASES_SHOWN, _ACTIONS_SHOWN, _REASONS_IN_FULL = 2, 3, 4, 3
_AFTER_WHAT_TO_LOG = re.compile(r"^(Log .+?)(,| with `| as `| in the batch).*|(?<=\d)\. Log .*")


def trend_points(width: int | None) -> int:
    return 48 if width is None else max(10, min(72, width - _LABELS_WIDTH - 4))


def print_verdict(screen: Screen, report: "Report") -> None:
    severities = [finding.severity for finding in report.findings]
    found = ", ".join(f"{severities.count(s)} {s}" for s in _STYLES if s in severities)
    checks = (
        f"{counted(len(report.passed), 'check')} passed, {len(report.not_checked)} not checked."
    )
    if found:
        style = _STYLES[severities[0]]
        screen.line(Styled(f"Findings: {found}. {checks}", "", "^[^.]+.", f"bold {style}"))
    elif report.passed:
        screen.line(Styled(f"Nothing wrong was found. {checks}", "", "^[^.]+.", "bold green"))
    else:
        screen.line(Styled("Nothing could be checked.", "bold yellow"))


def print_replay(screen: Screen, report: "Report") -> None:
    if cause := report.halted_by:
        text = f"The halt policy would have stopped it at step {report.halt_step}"
        screen.line(f"{text}, for {cause.signature} from step {cause.onset_step}.")
    else:
        screen.line("The halt policy would not have stopped it.")
        for name, reason in report.not_halted.items():
            screen.note(f"{name}: {reason}")


def print_failure(
    screen: Screen,
    failure: "list[Finding]",
    curves: Curves,
    argument: str,
    full: bool,
    follows_its_cause: bool = False,
) -> None:
    """The earliest finding, then its symptoms. ``argument`` is the run, as it is typed.

    A symptom that ``follows_its_cause`` leaves the checkpoint and the rollouts to that.
    """
    first, *symptoms = failure
    worst = _worst_first(failure)[0].severity
    names = ", then ".join(finding.signature for finding in [first, *_worst_first(symptoms)[:1]])
    more = f" and {len(failure) - 2} more" if len(failure) > 2 else ""
    screen.line("")
    title = f"{worst.upper():<{_LABELS_WIDTH}}{names}{more}"
    screen.line(Styled(title, "bold", r"^\w+", _STYLES[worst]))
    fields = [*_story(screen, first, curves, "first" if symptoms else "what", bool(symptoms))]
    for symptom in symptoms:
        fields += _story(screen, symptom, curves, "then", is_named=True)
    if first.severity != "info" and follows_its_cause:
        fields += [("try", action) for action in first.actions[:1]]
    elif first.severity != "info":
        fields += [("", "")] if screen.width else []
        fields += [*_context(screen, first, argument, full), *_actions(failure, full)]
    screen.fields(_labelled(screen, fields))


def print_not_checked(screen: Screen, report: "Report", full: bool) -> None:
    """A foreign log lacks the data of many checks, so each gets only its first clause."""
    reasons = {check.signature: check.reason for check in report.not_checked}
    if not reasons:
        return
    screen.heading("Not checked")
    is_brief = not full and len(reasons) > _REASONS_IN_FULL
    if is_brief:
        reasons = {name: _AFTER_WHAT_TO_LOG.sub(r"\1.", text) for name, text in reasons.items()}
    screen.fields((name, Styled(text, "dim")) for name, text in reasons.items())
    if is_brief:
        screen.note("--full says how to log each.")


def _story(
    screen: Screen, finding: "Finding", curves: Curves, label: str, is_named: bool
) -> Iterator[Field]:
    until = "" if finding.end_step is None else f" to {finding.end_step}"
    when = f"from step {finding.onset_step}{until}"
    style, sure = _STYLES[finding.severity], f"{finding.confidence:.0%} confidence"
    if is_named:
        text = f"{finding.signature} {when} ({finding.severity}, {sure})"
        yield label, Styled(text, "", r"^\S+", f"bold {style}")
        yield "", finding.explanation
    else:
        cause = f", as a symptom of {finding.symptom_of}" if finding.symptom_of else ""
        yield "when", f"{when} ({sure}){cause}"
        yield label, finding.explanation
    if (signal := finding.evidence.get("signal", "")) in curves:
        yield from _curve(screen, finding, signal, curves[signal])


def _curve(screen: Screen, finding: "Finding", signal: str, curve: "Outline") -> Iterator[Field]:
    drawn = sparklines([curve.means], curve.steps, finding.onset_step, _STYLES[finding.severity])
    scale = f"{screen.number(drawn.low)} to {screen.number(drawn.high)}"
    legend = f"{signal}, {scale}{' (log scale)' if drawn.is_log else ''}"
    yield "", drawn.lines[0]
    # The legend goes on the side of the marker that has room for it.
    marker, room = f"^ {finding.onset_step}", drawn.onset - len(legend)
    if room > 1:
        line = f"{legend}{' ' * room}{marker}"
    else:
        line = f"{' ' * drawn.onset}{marker}  {legend}"
        if screen.width and len(line) > screen.width - _LABELS_WIDTH:
            line = f"{' ' * drawn.onset}{marker}\n{legend}"
    yield "", Styled(line, "dim")


def _context(screen: Screen, finding: "Finding", argument: str, full: bool) -> Iterator[Field]:
    yield from _checkpoints(finding)
    for index, phrase in enumerate(finding.phrases[: None if full else _PHRASES_SHOWN]):
        shares = f"in {phrase['before']:.0%} of responses before, {phrase['after']:.0%} after"
        yield (
            "" if index else "phrases",
            Styled(f'"{phrase["phrase"]}" {shares}', "", '".*"', "italic"),
        )
    for index, rollout in enumerate(finding.rollouts[: None if full else _ROLLOUTS_SHOWN]):
        yield "" if index else "rollouts", _rollout(screen, rollout, full)
    if finding.rollouts:
        command = f"torchrl-obs samples {argument} --around {finding.rollouts[0]['step']}"
        yield "", Styled(f"More: {command}", "dim")


def _checkpoints(finding: "Finding") -> Iterator[Field]:
    def named(saved: dict[str, Any]) -> str:
        name = saved.get("path") or saved["message"]
        return f"step {saved['step']} ({name})" if name else f"step {saved['step']}"

    saved, missing = finding.checkpoint, finding.missing_checkpoint
    if saved:
        yield "checkpoint", f"The last before it is from {named(saved)}"
        if missing:
            yield "", Styled(f"A later one, from step {missing['step']}, is not on disk.", "dim")
    elif missing:
        yield "checkpoint", f"None from before it is on disk. The last was from {named(missing)}"


def _rollout(screen: Screen, rollout: dict[str, Any], full: bool) -> Styled:
    facts = {"step": "step", "reward": "reward_total", "length": "completion_len"}
    known = (f"{k} {screen.number(rollout[v])}" for k, v in facts.items() if rollout[v] is not None)
    about = ", ".join(known) + (", truncated" if rollout["truncated"] else "")
    if (text := rollout["completion_text"]) is None:
        return Styled(about)
    limit = max(40, 2 * ((screen.width or 0) - _LABELS_WIDTH) - len(about) - 20)
    return Styled(f"{about}: {prose.brief(text, limit, full)}", "", "(?s)(?<=: ).*", "italic")


def _actions(failure: "list[Finding]", full: bool) -> Iterator[Field]:
    """All for the cause. Symptoms pass with it, so each gets only its first."""
    first, symptoms = failure[0], _worst_first(failure[1:])
    actions = [*first.actions, *(action for found in symptoms for action in found.actions[:1])]
    for index, action in enumerate(
        list(dict.fromkeys(actions))[: None if full else _ACTIONS_SHOWN]
    ):
        yield "or" if index else "try", action


def _worst_first(findings: "list[Finding]") -> "list[Finding]":
    return sorted(findings, key=lambda finding: list(_STYLES).index(finding.severity))


def _labelled(screen: Screen, fields: list[Field]) -> Iterator[Field]:
    """In a pipe every line has a label."""
    latest = ""
    for label, value in fields:
        latest = label or latest
        yield label if screen.width else latest, value
