"""Choose how a result is written, by a file's name. Every result can be written as its table."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from torchrl_obs.profile.problems import Problem, ProfileError
from torchrl_obs.profile.registry import VIEWS, View
from torchrl_obs.run.strict_json import to_json

if TYPE_CHECKING:
    import pyarrow as pa


class Result(Protocol):
    """What a command has read."""

    @property
    def root(self) -> Path: ...

    @property
    def table(self) -> "pa.Table": ...

    @property
    def problems(self) -> list[Problem]: ...

    @property
    def notes(self) -> list[str]: ...

    def analysis(self) -> dict[str, Any]: ...


def view_for(command: str, path: Path) -> View:
    """The view with the longest suffix that ``path`` ends in."""
    views: dict[str, View] = {".json": _write_json, ".parquet": _write_parquet} | VIEWS[command]
    fitting = [suffix for suffix in views if path.name.lower().endswith(suffix)]
    if not fitting:
        raise ProfileError(f"The format of {path} is unknown. Use {', '.join(sorted(views))}.")
    return views[max(fitting, key=len)]


def write_rows(rows: Iterable[dict[str, Any]], file: BinaryIO) -> None:
    """A JSON array, with a row on each line."""
    file.write(b"[")
    for place, row in enumerate(rows):
        file.write(f"{',' if place else ''}\n{to_json(row)}".encode())
    file.write(b"\n]\n")


def _write_json(result: Result, file: BinaryIO) -> None:
    batches = result.table.to_batches(10_000)
    write_rows((row for batch in batches for row in batch.to_pylist()), file)


def _write_parquet(result: Result, file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    pq.write_table(result.table, file)
