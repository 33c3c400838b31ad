"""The rows of a CSV or TSV file, as a spreadsheet or a script saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from torchrl_obs.importers.base import HEAD_BYTES, Source
from torchrl_obs.importers.cells import as_number
from torchrl_obs.importers.lines import MAX_LINE_CHARACTERS, lines_of
from torchrl_obs.importers.tables import columns
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.text import shorten

SUFFIXES = (".csv", ".tsv")

_FIRST_ROWS = 1000
_MAX_ROWS_ABOVE_HEADER = 30
_COMMA_NUMBER = re.compile(r" *[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)? *")
_POINT_NUMBER = re.compile(r" *[-+]?[0-9]+\.[0-9]+ *")
# A whole number with its thousands marked, or a fraction with three places.
_EITHER = re.compile(r" *[-+]?[1-9][0-9]{0,2}[,.][0-9]{3} *")
# Our own export puts an apostrophe before what a spreadsheet would take for a formula.
_ESCAPED_FORMULA = re.compile(r"^'(?=\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")


class Header(NamedTuple):
    """The row that names the columns.

    Attributes:
        position: How many rows are above it.
        first_rows: Some of those below it.
        is_spaced: A space follows each delimiter.
        is_implied: It is not in the file.
    """

    names: list[str]
    delimiter: str
    position: int
    first_rows: list[list[str]]
    is_spaced: bool
    is_implied: bool = False


def find_header(source: Source, is_header: Callable[[list[str]], bool]) -> Header | None:
    """The first row of two or more names that ``is_header``. Titles may stand above it."""
    found = []
    for delimiter in ",;\t":
        for position, row in enumerate(_first_rows(source, delimiter, _MAX_ROWS_ABOVE_HEADER)):
            if _are_names(row) and is_header(_names(row)):
                is_spaced = all(cell.startswith(" ") for cell in row[1:])
                below = _first_rows(source, delimiter)[position + 1 :]
                found.append(Header(_names(row), delimiter, position, below, is_spaced))
                break
    header = max(found, key=lambda header: len(header.names), default=None)
    if header and not header.first_rows:  # It may go on beyond the start of the file.
        with suppress(RecordingError, StopIteration):
            _, cells, _ = next(_records(source, header, report=lambda problem: None))
            return header._replace(names=_names(cells))
    return header


def implied_header(source: Source, names: list[str]) -> Header | None:
    """For a file of numbers that a logger writes without one, if it has a row that fits."""
    for delimiter in ";\t,":  # A comma may be a decimal one.
        rows = _first_rows(source, delimiter)
        if any(len(row) >= len(names) and as_number(row[0]) is not None for row in rows):
            return Header(names, delimiter, 0, rows, is_spaced=False, is_implied=True)
    return None


def read_rows(
    source: Source, header: Header, report: Callable[[str], None]
) -> Iterator[dict[str, str]]:
    """Each row's cells that hold something, under the names of their columns."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    texts = columns.called(columns.TEXT, header.names)
    has_decimal_comma = _has_decimal_comma(header, texts)
    names = header.names if header.is_implied else None
    for number, cells, is_cut in _records(source, header, report):
        where = f"line {number} of {source.path.name}"
        # A script that resumes may write its header again, with other columns.
        if names is None or (cells[0].strip() == names[0] and _are_names(cells)):
            names = _distinct(_names(cells))
            continue
        if is_cut and header.is_implied:  # A logger ends every line.
            report(f"Skipped {where}, which is half written.")
            continue
        if any(cells[len(names) :]) or (is_cut and len(cells) < len(names)):
            report(f"Skipped {where}: it has {len(cells)} cells, and the header has {len(names)}.")
            continue
        if is_cut and as_number(cells[-1]) is not None and _is_short(cells, header):
            report(f"The last value of {where} may be cut short, since the line has no end.")
        elif len(cells) < len(names) and names[len(cells)]:
            report(f"Some rows of {source.path.name} end early. Their last cells count as empty.")
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
        if has_decimal_comma:
            row |= {
                k: _with_decimal_point(cell, where) for k, cell in row.items() if k not in texts
            }
        yield row


def read_numbers(source: Source, header: Header) -> pa.Table | None:
    """``None`` if ``read_rows`` would have anything to mend, skip or report."""
    from pyarrow import csv as arrow_csv

    with source.path.open("rb") as file:
        file.seek(-1, io.SEEK_END)
        if file.read() != b"\n" or header.position or not source.encoding.startswith("utf-8"):
            return None
        file.seek(0)
        keys = [str(position) for position in range(len(header.names))]
        options = (
            arrow_csv.ReadOptions(column_names=keys, skip_rows=1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=header.delimiter, quote_char=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.float64()), null_values=[""]
            ),
        )
        try:
            table = arrow_csv.read_csv(file, *options)
        except pa.ArrowException:
            return None
    names = {key: name for key, name in zip(keys, header.names, strict=True) if name}
    return table.select(list(names)).rename_columns(list(names.values()))


def unescaped(text: str) -> str:
    return _ESCAPED_FORMULA.sub("", text)


def _first_rows(source: Source, delimiter: str, count: int = _FIRST_ROWS) -> list[list[str]]:
    rows: list[list[str]] = []
    start = io.StringIO(source.text, newline="")
    with suppress(csv.Error):
        rows.extend(islice(csv.reader(start, delimiter=delimiter), count))
    if rows and len(source.head) == HEAD_BYTES and not start.read(1):
        del rows[-1][-1:]  # The start of the file may end within a cell.
    return rows


def _records(
    source: Source, header: Header, report: Callable[[str], None]
) -> Iterator[tuple[int, list[str], bool]]:
    """From the header on: a row's first line, its cells, and whether the file ends within it."""
    line = ""

    def lines() -> Iterator[str]:
        nonlocal line
        for line in lines_of(source, report):  # noqa: UP028  The caller needs the latest line.
            yield line

    text = lines()
    above = csv.reader(text, delimiter=header.delimiter)
    for _ in islice(above, header.position):
        pass
    reader = csv.reader(
        text, delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True
    )
    number = above.line_num + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells, not line.endswith(("\n", "\r", '"'))
            number = above.line_num + reader.line_num + 1
    except csv.Error as error:
        if next(text, None) is not None:
            raise RecordingError(f"The row at line {number} has a stray quote: {error}.") from None
        report(f"Skipped {source.path.name} from line {number} on, where a quote is left open.")


def _is_short(cells: list[str], header: Header) -> bool:
    """Many a whole file has no end to its last line. Its last cell is then as long as others."""
    column = len(cells) - 1
    return any(len(row[column]) > len(cells[-1]) for row in header.first_rows if row[column:])


def _are_names(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return len(filled) > 1 and all(as_number(cell) is None for cell in filled)


def _names(cells: list[str]) -> list[str]:
    """The index that pandas writes has none."""
    return ["" if cell.startswith("Unnamed: ") else unescaped(cell.strip()) for cell in cells]


def _distinct(names: list[str]) -> list[str]:
    for name, count in Counter(filter(None, names)).most_common(1):
        if count > 1:
            raise RecordingError(f"{count} columns are called {shorten(name, 80)!r}. Rename them.")
    return names


def _has_decimal_comma(header: Header, texts: list[str]) -> bool:
    cells = (pair for row in header.first_rows for pair in zip(header.names, row, strict=False))
    certain = [cell for name, cell in cells if name not in texts and not _EITHER.fullmatch(cell)]
    return any(map(_COMMA_NUMBER.fullmatch, certain)) and not any(
        map(_POINT_NUMBER.fullmatch, certain)
    )


def _with_decimal_point(cell: str, where: str) -> str:
    if "." in cell and _EITHER.fullmatch(cell):
        raise RecordingError(
            f"It has decimal commas, so {cell} at {where} is ambiguous. Save it without "
            "thousands separators."
        )
    return cell.replace(",", ".") if _COMMA_NUMBER.fullmatch(cell) else cell
