"""The ``Screen`` of a terminal: colour, aligned columns and wrapped text."""

import time as clock
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import pairwise

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from torchrl_obs.cli.screen import Cell, Screen, one_line

_LABEL_WIDTH = 10
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


class Terminal(Screen):
    digits = 4

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(markup=False, emoji=False, highlight=False)
        self.width = self._console.width

    def line(self, cell: Cell) -> None:
        self._started = True
        self._console.print(self._text(cell))

    def fields(self, pairs: Iterable[tuple[str, Cell]]) -> None:
        rows = [(Text(one_line(k), "cyan"), self._text(v, True)) for k, v in pairs if v is not None]
        longest = max([_LABEL_WIDTH, *(label.cell_len for label, _ in rows)])
        labels = Column(width=min(longest, self._console.width // 2), overflow="fold")
        grid = Table.grid(labels, Column(overflow="fold"), padding=(0, 2))
        for row in rows:
            grid.add_row(*row)
        self._console.print(grid)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for name in columns:
            table.add_column(
                name.lstrip(">~"),
                justify="right" if name.startswith(">") else "left",
                no_wrap=not name.startswith("~"),
                overflow="fold",
            )
        for row in rows:
            table.add_row(*map(self._text, row))
        self._console.print(table)

    def number(self, value: float) -> str:
        if "e" not in (text := super().number(value)) and not 0 < abs(value) < 0.001:
            return text
        mantissa, exponent = f"{value:.2e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"

    def moment(self, time: float | None) -> str | None:
        return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}" if time else None

    def recency(self, time: float | None) -> str | None:
        if not time:
            return None
        age = clock.time() - time
        return next((f"{age // size:.0f} {u} ago" for u, size in _UNITS if age >= size), "just now")

    def duration(self, seconds: float) -> str:
        for (unit, size), (smaller, part) in pairwise(_UNITS):
            if seconds >= size:
                return f"{seconds // size:.0f} {unit} {seconds % size // part:.0f} {smaller}"
        return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"

    def _text(self, cell: Cell, multiline: bool = False) -> Text:
        styled = self.styled(cell)
        text = Text(styled.text if multiline else one_line(styled.text), styled.style)
        if styled.mark:
            text.highlight_regex(styled.mark, styled.mark_style)
        return text
