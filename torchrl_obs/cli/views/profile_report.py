"""What ``profile check`` and ``profile preprocess`` found, in a terminal."""

from torchrl_obs.cli.screen import Screen, Styled
from torchrl_obs.formats import counted
from torchrl_obs.profile.report import Report


def print_report(screen: Screen, report: Report) -> None:
    problems, noun = report.problems, report.noun
    screen.table(["kind", f">{noun}s", ">with problems"], report.kinds())
    verdict = counted(len(problems), "problem") if problems else "No problems"
    screen.heading(f"{verdict} in {counted(len(report.entries), noun)}")
    for path, _, messages in report.entries:
        if messages and screen.width:
            screen.line(Styled(path, "cyan"))
        for message in messages:
            screen.line(f"  {message}" if screen.width else f"{path}: {message}")
