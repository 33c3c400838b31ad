"""Tell from its first rows how a table is laid out."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice
from typing import Any

from torchrl_obs.importers.cells import as_number, as_step, is_blank
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables import columns
from torchrl_obs.importers.tables.files import Row
from torchrl_obs.recording.layout import RecordingError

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
        if names := leading + columns.called(columns.STEP, self.filled):
            return [max(names, key=self.filled.__getitem__)]
        return list(filter(self._is_whole, columns.called(columns.COUNTER, self.filled)))[:1]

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
        return [name for name in self.filled if name.endswith("/step") and self._is_whole(name)]

    def _is_whole(self, name: str) -> bool:
        numbers = map(as_number, self._cells(name))
        return all(number is not None and number.is_integer() for number in numbers)

    def _cells(self, name: str) -> Iterator[Any]:
        return (row[name] for row in self.first_rows if not is_blank(row.get(name)))
