"""The columns of ``operator_memory.csv``, as the profiler wrote it or a spreadsheet saved it."""

import math
from array import array
from collections import defaultdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import is_blank
from torchrl_obs.profile.memory.records import Texts
from torchrl_obs.profile.problems import ProfileError

if TYPE_CHECKING:
    from torchrl_obs.importers.tables.delimited import Header

NAME, DEVICE = "Name", "Device Type"
SIZE, START, DURATION = "Size(KB)", "Allocation Time(us)", "Duration(us)"
ALLOCATED = "Allocation Total Allocated(MB)"
RESERVED = "Allocation Total Reserved(MB)"
ACTIVE = "Allocation Total Active(MB)"
END = "Release Time(us)"
ALLOCATED_AT_END = "Release Total Allocated(MB)"
RESERVED_AT_END = "Release Total Reserved(MB)"

_REQUIRED = (NAME, SIZE, START, DURATION, ALLOCATED, RESERVED, ACTIVE, DEVICE)
_EPOCH_US = 1e15
_NUMBERS = (*_REQUIRED[1:-1], END, ALLOCATED_AT_END, RESERVED_AT_END)


class Columns(NamedTuple):
    """``numbers`` has every column of numbers that is read, with NaN for a blank."""

    name: Texts
    device: Texts
    numbers: dict[str, np.ndarray]


def read_columns(path: Path, problems: list[str]) -> Columns:
    """Rows that cannot be used are left out, and told in ``problems``."""
    from torchrl_obs.importers.tables.delimited import find_header  # It imports Arrow.

    source = Source(path)
    if not source.head:
        raise ProfileError("It is empty.")
    header = find_header(source, lambda names: len(_spellings(names)) > 1)
    spelled = _spellings(header.names if header else [])
    if header is None or any(column not in spelled for column in _REQUIRED):
        missing = ", ".join(column for column in _REQUIRED if column not in spelled)
        raise ProfileError(f"It lacks these columns: {missing}.")
    read = _read_whole(source, header, spelled) or _read_by_row(source, header, spelled, problems)
    if not (read.numbers[SIZE] > 0).any():
        raise ProfileError("It has no allocation: no row has a time and a positive size.")
    starts = read.numbers[START][read.numbers[START] > _EPOCH_US]
    is_text = '\t"' in source.text  # The profiler ends times in a tab so that none is rounded.
    if len(starts) and not (is_text or (starts % 1e7).any()):
        raise ProfileError("Its times were rounded, as a spreadsheet does. Use the original file.")
    return read


def _spellings(names: list[str]) -> dict[str, str]:
    """How the file spells each column that it has."""

    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    found = {plain(name): name for name in names}
    return {name: found[plain(name)] for name in (NAME, DEVICE, *_NUMBERS) if plain(name) in found}


def _read_whole(source: Source, header: "Header", spelled: dict[str, str]) -> Columns | None:
    """Many times as fast, for a file as the profiler wrote it. ``None`` for any other."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    if header.position or header.delimiter != "," or header.is_spaced or not _is_whole(source):
        return None
    text = pa.dictionary(pa.int32(), pa.string())
    types = {name: pa.float64() if key in _NUMBERS else text for key, name in spelled.items()}
    try:
        table = arrow_csv.read_csv(
            pa.OSFile(bytes(source.path)),
            # Arrow's threads would not survive the fork of a worker.
            arrow_csv.ReadOptions(use_threads=False),
            convert_options=arrow_csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=[""]
            ),
            memory_pool=pa.system_memory_pool(),
        )
    except pa.ArrowException:
        return None
    numbers = {key: np.full(len(table), np.nan) for key in _NUMBERS}
    numbers |= {key: table[spelled[key]].to_numpy() for key in _NUMBERS if key in spelled}
    if len(set(header.names)) < len(header.names) or not _are_usable(numbers).all():
        return None
    name, device = (
        Texts(column.indices.to_numpy(), [text.strip() for text in column.dictionary.to_pylist()])
        for column in (table[spelled[key]].combine_chunks() for key in (NAME, DEVICE))
    )
    return Columns(name, device, numbers) if len(set(device.values)) == len(device.values) else None


def _is_whole(source: Source) -> bool:
    with source.path.open("rb") as file:
        file.seek(-1, 2)
        return file.read() == b"\n"


def _read_by_row(
    source: Source, header: "Header", spelled: dict[str, str], problems: list[str]
) -> Columns:
    from torchrl_obs.importers.tables.delimited import read_rows

    codes: dict[str, defaultdict[str, int]] = {
        key: defaultdict(count().__next__) for key in (NAME, DEVICE)
    }
    cells = {key: array("d") for key in (NAME, DEVICE, *_NUMBERS)}
    for row in read_rows(source, header, problems.append):
        for key in _NUMBERS:
            cells[key].append(_number(row.get(spelled.get(key, "")), key))
        for key, known in codes.items():
            cells[key].append(known[row.get(spelled[key], "").strip()])
    numbers = {key: np.asarray(cells[key]) for key in _NUMBERS}
    if not (usable := _are_usable(numbers)).all():
        problems.append(
            f"Skipped {np.count_nonzero(~usable):,} of its rows, which lack a size or a time or "
            f"have an impossible one. The first is row {usable.argmin() + 1} below the header."
        )
    name, device = (
        Texts(np.asarray(cells[key])[usable].astype(np.int32), list(codes[key]))
        for key in (NAME, DEVICE)
    )
    return Columns(name, device, {key: column[usable] for key, column in numbers.items()})


def _number(cell: str | None, column: str) -> float:
    if cell is None or is_blank(cell):
        return math.nan
    try:
        return float(cell.strip().replace(",", ".") if cell.endswith("\t") else cell)
    except ValueError:
        raise ProfileError(
            f"{column} has {cell.strip()!r:.40}, which is no plain number."
        ) from None


def _are_usable(numbers: dict[str, np.ndarray]) -> np.ndarray:
    is_timed = ~np.isnan(np.fmin(numbers[START], numbers[END]))
    usable: np.ndarray = is_timed & ~np.isnan(numbers[SIZE]) & ~(numbers[DURATION] < 0)
    for column in numbers.values():
        usable &= ~(np.abs(column) > 1e19)
    return usable
