"""What was damaged, skipped or assumed: below a result, or on stderr where a file is the result."""

from torchrl_obs.cli.screen import Screen, Styled, tell

_SHOWN = 10


def print_problems(screen: Screen, problems: list[str], log_format: str | None) -> None:
    if problems:
        screen.heading("Skipped or assumed" if log_format else "Damage")
    for problem in _first(problems):
        screen.line(Styled(problem, "yellow"))


def warn_of(problems: list[str]) -> None:
    for problem in _first(problems):
        tell(f"Warning: {problem}")


def _first(problems: list[str]) -> list[str]:
    more = len(problems) - _SHOWN
    return problems[:_SHOWN] + ([f"And {more:,} more, which --json lists."] if more > 0 else [])
