"""The rollouts that show a finding. The doctor keeps only a few of their fields, shortened."""

from collections.abc import Sequence

from torchrl_obs.run.rollouts.index import Rollout, RolloutIndex
from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.pages.distributions import rollout_index

# Fewer characters than the doctor keeps at each end of a text.
_END = 250


def whole_rollouts(run: OpenRun, excerpts: Sequence[Rollout]) -> list[Rollout]:
    """Each as it is in the run. One that a later attempt has replaced stays an excerpt."""

    def read() -> list[Rollout]:
        index, found = rollout_index(run), dict[int, Rollout]()
        for step in {excerpt["step"] for excerpt in excerpts}:
            numbers = _numbers(index, step, excerpts)
            found.update(zip(numbers, index.numbered(step, numbers.values()), strict=False))
        return [found.get(place, excerpt) for place, excerpt in enumerate(excerpts)]

    return run.cached(("evidence", repr(excerpts)), read) if excerpts else []


def _numbers(index: RolloutIndex, step: int, excerpts: Sequence[Rollout]) -> dict[int, int]:
    """By an excerpt's place, its number among the rollouts of the step. Twins get one each."""
    parts = [part for block in index.blocks(step) for part in block.parts]
    rows = (row for part in parts for row in part.read(list(excerpts[0])).to_pylist())
    marks, numbers = list(map(_mark, excerpts)), dict[int, int]()
    for number, mark in enumerate(map(_mark, rows), 1):
        free = (place for place, own in enumerate(marks) if own == mark and place not in numbers)
        if (place := next(free, None)) is not None:
            numbers[place] = number
    return numbers


def _mark(row: Rollout) -> dict[str, object]:
    """What tells one from the others. As text, a NaN equals itself."""
    return {
        name: (value[:_END], value[-_END:]) if isinstance(value, str) else repr(value)
        for name, value in row.items()
    }
