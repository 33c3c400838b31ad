"""Tell from its first rows how a table is laid out."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice, pairwise
from typing import Any

from torchrl_obs.importers.cells import Row, as_number, as_step, as_time, is_blank
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables import columns
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.signals import is_evaluation

_FIRST_ROWS = 1000


@dataclasses.dataclass
class Table:
    """Rows that can be gone through once.

    Attributes:
        first_rows: The start of ``rows``.
        filled: For each column of those, how many have a value in it.
    """

    rows: Iterator[Row]
    first_rows: list[Row]
    filled: Counter[str]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Table":
        rows = iter(rows)
        first = list(islice(rows, _FIRST_ROWS))
        filled = Counter(name for row in first for name, cell in row.items() if cell is not None)
        return cls(chain([dict(row) for row in first], rows), first, filled)

    @property
    def is_wandb_history(self) -> bool:
        return "_step" in self.filled

    @property
    def is_long(self) -> bool:
        return len(self.first_rows) == _FIRST_ROWS

    def time_column(self) -> str | None:
        names = columns.called(columns.TIME, self.filled)
        return next((name for name in names if any(map(as_time, self._cells(name)))), None)

    def column(self, names: Iterable[str]) -> str | None:
        return columns.first_called(names, self.filled)

    def text_column(self, names: Iterable[str]) -> str | None:
        """The best of these that holds more than numbers."""
        for name in columns.called(names, self.filled):
            if any(as_number(cell) is None for cell in self._cells(name)):
                return name
        return None

    def step_columns(self) -> list[str]:
        """A row's step is in one of these. Only W&B's history has more than one."""
        if self.is_wandb_history and (names := self._trainer_steps()):
            return names
        # A first column called step is the axis, as in our own exports. Others may count epochs.
        leading = columns.called(["step"], islice(self.filled, 1))
        counters = list(filter(self._is_whole, columns.called(columns.COUNTER, self.filled)))
        if names := leading + columns.called(columns.STEP, self.filled):
            name = max(names, key=self.filled.__getitem__)
            # With a row for each episode, steps that go up and down are the lengths of those.
            rising = [c for c in counters if all(move > 0 for move in self._moves(c))]
            return rising[:1] if rising and any(move < 0 for move in self._moves(name)) else [name]
        return counters[:1]

    def by_step(self, names: list[str], log: Log) -> Iterator[tuple[int, Row]]:
        """Each row and its step, which is taken out of it. A row without one is reported."""
        step = 0
        for row in self.rows:
            cells = [row.pop(name, None) for name in names]
            cell = next(filterfalse(is_blank, cells), None)
            try:
                # In W&B, a call that gives no step belongs to the latest one.
                step = step if self.is_wandb_history and is_blank(cell) else as_step(cell)
            except RecordingError as error:
                if is_blank(cell):
                    log.report(f"Skipped rows that have no {names[0]}.")
                else:
                    log.report(f"Skipped a row. {error}")
            else:
                yield step, row

    def _trainer_steps(self) -> list[str]:
        if name := self.column(columns.TRAINER_STEP):
            return [name]
        if "train/step" in self.filled and "rollout/step" in self.filled:
            return ["rollout/step"]  # slime counts updates and rollouts apart.
        # TorchRL logs the step once for each prefix.
        names = [n for n in self.filled if n.rpartition("/")[2] == "step" and self._is_whole(n)]
        return [] if all(map(is_evaluation, names)) else names

    def _moves(self, name: str) -> list[float]:
        """From each row to the next. It is 0 where either has no number."""
        numbers = [as_number(row.get(name)) for row in self.first_rows]
        return [0 if a is None or b is None else b - a for a, b in pairwise(numbers)]

    def _is_whole(self, name: str) -> bool:
        numbers = map(as_number, self._cells(name))
        return all(number is not None and number.is_integer() for number in numbers)

    def _cells(self, name: str) -> Iterator[Any]:
        return (row[name] for row in self.first_rows if not is_blank(row.get(name)))
