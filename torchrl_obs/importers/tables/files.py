"""The rows of a table in any of its file formats."""

from collections.abc import Callable, Iterator
from itertools import islice

import pyarrow as pa

from torchrl_obs.importers.base import HEAD_BYTES, Source
from torchrl_obs.importers.cells import Row, as_number
from torchrl_obs.importers.json_files import json_lines, load_json, parsed
from torchrl_obs.importers.lines import MAX_LINE_CHARACTERS
from torchrl_obs.importers.tables import columns, delimited, documents, parquet
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.signals import candidates

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_SUFFIXES = (*delimited.SUFFIXES, *_LINES_SUFFIXES, ".json", ".parquet")
# verl's file logger, and others, put a row's metrics under one key.
_WRAPPERS = ("data", "metrics", "logs")


def is_table(source: Source) -> bool:
    """A search takes only tables with a step, since data sets look like logs otherwise."""
    if not source.named and source.path.suffix.lower() not in _SUFFIXES:
        return False
    if source.head.startswith(parquet.MARK):
        return source.named or _parquet_has_step(source)
    if source.named and documents.is_object_of_columns(source):
        return True
    if documents.is_list(source) or _is_json_lines(source):
        return source.named or bool(columns.MENTIONS_STEP.search(source.text))
    return _header(source) is not None


def read_rows(source: Source, report: Callable[[str], None]) -> Iterator[Row]:
    if source.head.startswith(parquet.MARK):
        return parquet.read_rows(source)
    if _is_document(source):
        return map(_unwrapped, documents.rows_in(load_json(source), source.path.name, report))
    if _is_json_lines(source):
        return map(_unwrapped, json_lines(source, report))
    if header := _header(source):
        return delimited.read_rows(source, header, report)
    report(f"Skipped {source.path.name}, which is empty or is no table.")
    return iter(())


def read_numbers(source: Source) -> pa.Table | None:
    """All of a CSV or Parquet file as float64, if each cell is a plain number or is empty."""
    if source.head.startswith(parquet.MARK):
        return parquet.read_numbers(source)
    header = None if _is_document(source) or _is_json_lines(source) else _header(source)
    return delimited.read_numbers(source, header) if header else None


def _unwrapped(row: Row) -> Row:
    for wrapper in _WRAPPERS:
        if isinstance(row.get(wrapper), dict):
            row |= {name: cell for name, cell in row.pop(wrapper).items() if name not in row}
    return row


def _is_document(source: Source) -> bool:
    if not documents.is_object_of_columns(source):
        return documents.is_list(source)
    # One line of JSON Lines may be longer than the start of the file.
    with source.open_text() as file:
        first = file.readline(MAX_LINE_CHARACTERS).strip()
        return not (first.endswith("}") and file.read(HEAD_BYTES).strip())


def _is_json_lines(source: Source) -> bool:
    if source.path.suffix.lower() in _LINES_SUFFIXES:
        return "{" in source.text
    lines = list(islice(filter(str.strip, source.text.split("\n")), 2))
    if source.path.suffix.lower() == ".json":  # As Ray Tune names its lines.
        return bool(lines) and all(line.startswith('{"') for line in lines)
    return bool(lines) and all(isinstance(parsed(line), dict) for line in lines)


def _parquet_has_step(source: Source) -> bool:
    try:
        return _has_step(list(next(parquet.read_rows(source), {})))
    except RecordingError:
        return False


def _header(source: Source) -> delimited.Header | None:
    header = delimited.find_header(source, _has_step)
    if source.path.suffix.lower() in delimited.SUFFIXES:
        return header or (delimited.find_header(source, _has_known_name) if source.named else None)
    # Among other text, a line with the word "step" is a header only if numbers follow.
    if header and (row := next(filter(any, header.first_rows), None)):
        cells = dict(zip(header.names, row, strict=False))
        step = cells.get(columns.first_called(columns.STEP, header.names) or "")
        return header if len(row) == len(header.names) and as_number(step) is not None else None
    return None


def _has_step(names: list[str]) -> bool:
    return bool(columns.called(columns.STEP, names))


def _has_known_name(names: list[str]) -> bool:
    return bool(candidates(names) or columns.called(columns.ROLLOUT["completion_text"], names))
