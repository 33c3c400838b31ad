"""All that commands print passes through here, so no text is taken for an escape or markup."""

import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from torchrl_obs.run.strict_json import to_json
from torchrl_obs.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress


class Styled(NamedTuple):
    """Text, and the rich style that it has in a terminal.

    Attributes:
        mark: A regular expression, whose matches get ``mark_style``.
    """

    text: str
    style: str = ""
    mark: str = ""
    mark_style: str = ""


Cell = Styled | str | float | None


class Screen:
    """Plain output for a pipe: a record per line, with tabs between its fields.

    Attributes:
        width: Of the terminal. A pipe has none.
    """

    width: int | None = None
    digits = 6

    def __init__(self) -> None:
        self._started = False

    def heading(self, text: str) -> None:
        if self._started:
            self.line("")
        self.line(Styled(text, "bold"))

    def line(self, cell: Cell) -> None:
        self._write([cell])

    def note(self, text: str) -> None:
        self.line(Styled(text, "dim"))

    def fields(self, pairs: Iterable[tuple[str, Cell]]) -> None:
        """Labels with their values, but for ``None``. Each line of a value repeats the label."""
        for label, value in pairs:
            for line in self.styled(value).text.split("\n") if value is not None else ():
                print(f"{one_line(label)}\t{line}")

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """In a terminal, a column named ``>x`` is aligned right, and one named ``~x`` may wrap."""
        self._write([column.lstrip(">~") for column in columns])
        for row in rows:
            self._write(row)

    def moment(self, time: float | None) -> str | None:
        return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}" if time else None

    def recency(self, time: float | None) -> str | None:
        return self.moment(time)

    def duration(self, seconds: float) -> str:
        return f"{self.number(seconds)} s"

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else str(value)
        is_whole = value == int(value) or abs(value) >= 10 ** (self.digits - 1)
        if isinstance(value, int) or (is_whole and abs(value) < 10 ** (self.digits + 4)):
            return str(round(value))
        return f"{value:.{self.digits}g}"

    def styled(self, cell: Cell) -> Styled:
        """The cell as text that is safe to print."""
        if cell is None:
            return Styled("-", "dim")
        if isinstance(cell, float | int):
            return Styled(self.number(cell), "" if math.isfinite(cell) else "bold red")
        styled = Styled(cell) if isinstance(cell, str) else cell
        return styled._replace(text=printable(styled.text))

    def _write(self, cells: Sequence[Cell]) -> None:
        self._started = True
        print("\t".join(one_line(self.styled(cell).text) for cell in cells))


def open_screen() -> Screen:
    if not sys.stdout.isatty():
        return Screen()
    from torchrl_obs.cli.terminal import Terminal

    return Terminal()


def one_line(text: str) -> str:
    return printable(text).replace("\t", "\\t").replace("\n", "\\n")


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(f"{to_json(value, indent=2)}\n".encode())


def tell(message: str) -> None:
    """A line on stderr, for what is not the command's result."""
    with suppress(OSError):  # The message may be about this very failure.
        sys.stdout.flush()
    with suppress(OSError):  # Nobody reads it, which is no reason to stop.
        print(one_line(message), file=sys.stderr)


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """A line on a terminal's stderr, for work of unknown length that outlasts a second."""
    if not sys.stderr.isatty():
        yield
        return
    shown = threading.Event()

    def show() -> None:
        shown.set()
        print(f"{label}...", end="", file=sys.stderr, flush=True)

    timer = threading.Timer(1, show)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if shown.is_set():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, shown: bool = True) -> Iterator[Callable[[Sequence[Any]], Iterable[Any]]]:
    """A function that wraps a sequence in a progress bar, if stderr is a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield iter
        return
    with _bar() as bar:
        yield partial(bar.track, description=label)


@contextmanager
def counted_progress(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Likewise, a function to tell how much is done, and of how much."""
    if not sys.stderr.isatty():
        yield None
        return
    with _bar() as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
