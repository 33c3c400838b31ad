"""From a folder to what its files hold, with the damaged ones named and skipped."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from torchrl_obs.profile.files import walk
from torchrl_obs.profile.parallel import Failure, Where, map_files
from torchrl_obs.profile.problems import Problem, ProfileError, problem
from torchrl_obs.profile.registry import PARSERS, Parser, is_built_in


class Parsed(NamedTuple):
    path: Path
    format: str
    value: Any


def parse_folder(
    command: str, root: Path, keep: Callable[[Path], bool] | None = None, **where: Unpack[Where]
) -> tuple[list[Parsed], list[Problem]]:
    """Give each file below ``root`` to the parser of ``command`` that recognises it.

    Args:
        keep: Chooses among the recognised files.

    Raises:
        ProfileError: Nothing could be read.
    """
    problems: list[Problem] = []
    parsers = PARSERS[command].values()
    jobs = _recognise(walk(root, problems), parsers)
    if not jobs and not problems:
        formats = ", ".join(parser.format for parser in parsers)
        raise ProfileError(f"{root} holds nothing that `profile {command}` reads: {formats}.")
    if jobs and keep and not (jobs := [job for job in jobs if keep(job[0])]):
        raise nothing_chosen(root)
    parsed = []
    for (path, parser), value in zip(jobs, map_files(_parse, jobs, **where), strict=True):
        if isinstance(value, Failure):
            problems.append(problem(root, path, value.message))
        else:
            parsed.append(Parsed(path, parser.format, value))
    if not parsed:
        raise nothing_readable(root, problems)
    return parsed, problems


def nothing_readable(root: Path, problems: list[Problem]) -> ProfileError:
    more = f" And {len(problems) - 3} more." if len(problems) > 3 else ""
    return ProfileError(f"Nothing in {root} can be read. {' '.join(map(str, problems[:3]))}{more}")


def nothing_chosen(root: Path) -> ProfileError:
    return ProfileError(f"Nothing that can be read in {root} passes the filters.")


def _recognise(paths: list[Path], parsers: Iterable[Parser]) -> list[tuple[Path, Parser]]:
    # So that a user's parser can claim files that one of ours would take.
    in_turn = sorted(parsers, key=lambda parser: is_built_in(parser.parse))
    jobs = []
    for path in paths:
        if parser := next((parser for parser in in_turn if parser.matches(path)), None):
            jobs.append((path, parser))
    return [job for job in jobs if not job[1].fallback] or jobs


def _parse(job: tuple[Path, Parser]) -> Any:
    path, parser = job
    return parser.parse(path)
