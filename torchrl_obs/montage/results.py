"""The rows of a trial's ``result.json`` or ``progress.csv``, as far as labels need them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import Row, as_number, is_blank
from torchrl_obs.importers.json_files import json_lines
from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.names import ENV_STEPS, ITERATION
from torchrl_obs.text import shorten

_FILES = ("result.json", "progress.csv")
# Where the versions of RLlib keep the steps since the start of training.
_STEPS = (ENV_STEPS, f"env_runners/{ENV_STEPS}", "timesteps_total", "num_env_steps_sampled")


class Result(NamedTuple):
    """One training iteration.

    Attributes:
        checkpoint: The folder that it was saved to, which only function trainables state.
    """

    iteration: int
    steps: int
    time: float
    checkpoint: object


def results_file(trial: Path) -> Path | None:
    return next((trial / name for name in _FILES if (trial / name).is_file()), None)


def read_results(trial: Path, warn: Callable[[str], None]) -> list[Result]:
    """A damaged row could be the one that a label needs, so only a cut-off end is skipped."""
    if (path := results_file(trial)) is None:
        raise MontageError(f"{trial} has neither {' nor '.join(_FILES)}.")
    results: list[Result] = []
    problems: list[str] = []
    for row in _rows(Source(path), problems.append):
        if problems and problems[-1].startswith("Skipped "):
            raise MontageError(f"{path} is damaged at {problems[-1].removeprefix('Skipped ')}")
        where = f"Row {len(results) + 1} of {path}"
        iteration, steps, time = (
            _number(row, keys, where) for keys in ((ITERATION,), _STEPS, ("timestamp",))
        )
        results.append(Result(int(iteration), int(steps), time, row.get("checkpoint_dir_name")))
    if not results:
        raise MontageError(f"{path} has no rows.")
    for problem in problems:
        warn(problem)
    return results


def as_amount(value: object) -> float | None:
    """A finite number of at least 0, also from text.

    >>> [as_amount(value) for value in ("4000.0", True, -1, "nan")]
    [4000.0, None, None, None]
    """
    number = None if isinstance(value, bool) else as_number(value)
    return number if number is not None and 0 <= number < 2**63 else None


def _rows(source: Source, report: Callable[[str], None]) -> Iterator[Row]:
    if source.path.suffix == ".json":
        return json_lines(source, report)
    from torchrl_obs.importers.tables import delimited  # It imports Arrow.

    # A trial's header can be so wide that the iteration lies beyond the start of the file.
    header = delimited.find_header(source, lambda names: ITERATION in names or len(names) > 200)
    if header is None:
        raise MontageError(f"{source.path} has no header with {ITERATION}.")
    return delimited.read_rows(source, header, report)


def _number(row: Row, keys: tuple[str, ...], where: str) -> float:
    for key in keys:
        group, _, name = key.partition("/")
        value = row[group].get(name) if isinstance(row.get(group), dict) else row.get(key)
        if not is_blank(value):
            if (number := as_amount(value)) is None:
                raise MontageError(f"{where} has {shorten(repr(value), 60)} as its {key}.")
            return number
    raise MontageError(f"{where} has no {keys[0]}.")
