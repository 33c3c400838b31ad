"""CSV that is safe to open in a spreadsheet and to print in a terminal."""

import re
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from torchrl_obs.run.export.source import Source
from torchrl_obs.run.strict_json import to_json, to_objects
from torchrl_obs.text import printable

# Some spreadsheets skip leading space, and take the full-width signs too.
_FORMULA = re.compile(r"\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_BARE_HEADER = re.compile(r"[\w/.@-]+")


def write(source: Source, file: BinaryIO) -> None:
    header = [_inert(name) for name in source.schema.names]
    bare = all(map(_BARE_HEADER.fullmatch, header))
    options = pyarrow.csv.WriteOptions(quoting_header="none" if bare else "needed")
    types = [kind if pa.types.is_primitive(kind) else pa.string() for kind in source.schema.types]
    schema = pa.schema(zip(header, types, strict=True))
    with pyarrow.csv.CSVWriter(file, schema, write_options=options) as writer:
        for table in source.tables():
            rows = to_objects(table, source.stream) if pa.string() in types else []
            columns = [
                [_cell(row[name]) for row in rows] if kind == pa.string() else table[name]
                for name, kind in zip(table.column_names, types, strict=True)
            ]
            writer.write_table(pa.table(columns, schema=schema))


def _cell(value: Any) -> str | None:
    if value is None:
        return None
    return _inert(value) if isinstance(value, str) else to_json(value)


def _inert(text: str) -> str:
    """A leading apostrophe tells a spreadsheet that a cell is text.

    >>> [_inert(text) for text in ("=1+1", "-1+1", "-1.5", "a=1")]
    ["'=1+1", "'-1+1", '-1.5', 'a=1']
    """
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
