"""The folder of TorchRL's ``CSVLogger``: under ``scalars``, a ``step,value`` file per metric."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import as_number, as_step
from torchrl_obs.importers.lines import lines_of
from torchrl_obs.importers.log import Log, Points
from torchrl_obs.importers.restarts import add_separate_series
from torchrl_obs.recording.layout import RecordingError

FORMAT = "TorchRL's CSV logger"

_SCALARS = "scalars"


def recognises(source: Source) -> bool:
    scalars = _scalars_folder(source)
    first = scalars and next(_files(source, scalars), None)
    return bool(first and _point(Source(first).text.partition("\n")[0]))


def read(source: Source) -> Log:
    log = Log()
    scalars = _scalars_folder(source) or source.path
    series = {
        path.relative_to(scalars).as_posix().removesuffix(".csv"): _points(path, log)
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


def _points(path: Path, log: Log) -> Points:
    packed = array("d")
    for number, line in enumerate(lines_of(Source(path), log.report), 1):
        # The logger ends every line, so one without an end is half written.
        if line.endswith(("\n", "\r")) and (point := _point(line)):
            packed.extend(point)
        elif line.strip():
            log.report(f"Skipped line {number} of {path}: it is cut off, or is not step,value.")
    steps, values = np.reshape(packed, (-1, 2)).T
    return Points(steps, values, np.full(len(steps), np.nan))


def _point(line: str) -> tuple[int, float] | None:
    step, _, value = line.partition(",")
    try:
        return None if (number := as_number(value)) is None else (as_step(step), number)
    except RecordingError:
        return None
