"""The folder of TorchRL's ``CSVLogger``: under ``scalars``, a ``step,value`` file per metric."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import as_number
from torchrl_obs.importers.lines import lines_of
from torchrl_obs.importers.log import Log, Points
from torchrl_obs.importers.restarts import add_separate_series
from torchrl_obs.importers.tables.delimited import implied_header, read_rows
from torchrl_obs.importers.tables.files import is_table
from torchrl_obs.importers.tables.layout import Table

FORMAT = "TorchRL's CSV logger"

_SCALARS = "scalars"
_COLUMNS = ["step", "value"]


def recognises(source: Source) -> bool:
    scalars = _scalars_folder(source)
    files = map(Source, _files(source, scalars) if scalars else ())
    # A table with a header of its own is another format, wherever it lies.
    return any(implied_header(file, _COLUMNS) and not is_table(file) for file in files)


def read(source: Source) -> Log:
    log = Log()
    scalars = _scalars_folder(source) or source.path
    series = {
        path.relative_to(scalars).as_posix().removesuffix(".csv"): _points(Source(path), log)
        for path in sorted(_files(source, scalars))
    }
    add_separate_series(log, series)
    if (hparams := scalars.parent / "texts" / "hparams0.txt").is_file():
        pairs = (line.partition(": ") for line in lines_of(Source(hparams), log.report))
        log.set_config({key: value.rstrip("\r\n") for key, found, value in pairs if found})
    return log


def _scalars_folder(source: Source) -> Path | None:
    if _SCALARS in source.entries:
        return source.path / _SCALARS
    inside = (source.path, *source.path.parents) if source.named else ()
    return next((path for path in inside if path.name == _SCALARS), None)


def _files(source: Source, scalars: Path) -> Iterator[Path]:
    """All of them, unless the user named a part."""
    if not source.entries:
        return iter([source.path])
    paths = (scalars if _SCALARS in source.entries else source.path).rglob("*.csv")
    return (path for path in paths if path.is_file() and path.stat().st_size)


def _points(file: Source, log: Log) -> Points:
    packed = array("d")
    header = implied_header(file, _COLUMNS)
    if header is None:
        log.report(f"Skipped {file.path}, whose lines are not step,value.")
    table = Table.of(read_rows(file, header, log.report) if header else ())
    for step, row in table.by_step(["step"], log):
        if (value := as_number(row.get("value"))) is None:
            log.report(f"Skipped values in {file.path} that are no plain number.")
        else:
            packed.extend((step, value))
    steps, values = np.reshape(packed, (-1, 2)).T
    return Points(steps, values, np.full(len(steps), np.nan))
