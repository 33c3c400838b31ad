"""The CSV export of a W&B chart, or a folder of them: a column for each run and metric."""

from collections.abc import Iterator

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables import columns
from torchrl_obs.importers.tables.delimited import Header, find_header, read_rows
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.importers.tables.metrics import add_metrics
from torchrl_obs.recording.layout import RecordingError

FORMAT = "a W&B chart export"

_BETWEEN = " - "
_BAND = ("__MIN", "__MAX")


def recognises(source: Source) -> bool:
    return any(_charts(source))


def owns(source: Source, name: str) -> bool:
    path = source.path / name
    return path.is_file() and recognises(Source(path, named=False))


def run_names(source: Source) -> list[str]:
    names = (name for _, header in _charts(source) for name in header.names)
    return list({name.rpartition(_BETWEEN)[0]: None for name in names if _BETWEEN in name})


def read(source: Source) -> Log:
    log = Log()
    rows, axes = [], {}
    for file, header in _charts(source):
        prefix = f"{source.run}{_BETWEEN}"
        metrics = {
            name: name.removeprefix(prefix)
            for name in header.names
            if name.rpartition(_BETWEEN)[0] == source.run and not name.upper().endswith(_BAND)
        }
        if metrics:
            axis = _axis(file, header, f"{prefix}_step")
            axes[columns.plain(metrics.get(axis, axis)).lstrip("_")] = file.path.name
            metrics = {k: v for k, v in metrics.items() if v != "_step"}
            for row in read_rows(file, header, log.report):
                if values := {metrics[name]: cell for name, cell in row.items() if name in metrics}:
                    rows.append({"step": row.get(axis), **values})
    if len(axes) > 1:
        listed = ", ".join(f"{axis} in {name}" for axis, name in axes.items())
        raise RecordingError(f"Its charts have different x axes: {listed}. Open one at a time.")
    add_metrics(log, Table.of(rows))
    return log


def _charts(source: Source) -> Iterator[tuple[Source, Header]]:
    for file in [Source(source.path / name) for name in source.entries] or [source]:
        is_csv = file.path.suffix.lower() == ".csv" or (file is source and source.named)
        if is_csv and (header := find_header(file, _is_header)):
            yield file, header


def _is_header(names: list[str]) -> bool:
    series = [name for name in names if _BETWEEN in name]
    others = [name for name in names if name and _BETWEEN not in name]
    has_band = any(name.upper().endswith(_BAND) for name in series)
    return has_band or bool(series and len(others) == 1 and columns.called(columns.STEP, others))


def _axis(file: Source, header: Header, own_step: str) -> str:
    """A chart over time, or any other metric, also has each run's ``_step``."""
    if axis := columns.first_called(columns.STEP, header.names):
        return axis
    if own_step in header.names:
        return own_step
    raise RecordingError(f"{file.path} has no column of steps. Export the chart over Step.")
