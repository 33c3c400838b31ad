"""From the records of a ``.wandb`` file to a run."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

from torchrl_obs.importers.cells import as_number, flattened
from torchrl_obs.importers.json_files import parsed
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.wandb_offline.history import History
from torchrl_obs.importers.wandb_offline.records import records

_CTRL_C = 255
_MEDIA_MARK = "_type"
_QUOTED_NUMBERS = ("NaN", "Infinity", "-Infinity")


def read_run(path: Path) -> Log:
    log, exit_code = Log(), None
    config: dict[str, Any] = {}
    history = History(log, path.name)
    for payload in records(path, log.report):
        try:
            record = Record.FromString(payload)
        except DecodeError:
            log.report(f"Skipped records of {path} that this version of wandb cannot decode.")
            continue
        match record.WhichOneof("record_type"):
            case "history":
                _add_row(history, record.history)
            case "metric" if record.metric.step_metric:
                metric = record.metric
                history.define_axis(metric.name or metric.glob_name, metric.step_metric)
            case "run":
                config |= _values(record.run.config.update)
            case "config":
                config |= _values(record.config.update)
            case "exit":
                exit_code = record.exit.exit_code
    history.flush()
    log.set_config({name: value for name, value in config.items() if not name.startswith("_wandb")})
    if exit_code == 0:
        log.end("finished")
    elif exit_code is not None:
        log.end("cancelled" if exit_code == _CTRL_C else "failed", f"Exit code {exit_code}.")
    return log


def _add_row(history: History, record: Any) -> None:
    row: dict[str, float] = {}
    others = []
    for item in record.item:
        try:
            row[item.key or "/".join(item.nested_key)] = float(item.value_json)
        except ValueError:
            others.append(item)
    if others:
        values = flattened({**row, **_values(others)})
        # A table or an image is a dict, with sizes in it that are no metrics.
        media = tuple(n.removesuffix(_MEDIA_MARK) for n in values if n.endswith(f"/{_MEDIA_MARK}"))
        row = {
            name: number
            for name, value in values.items()
            if not name.startswith(media)
            and (not isinstance(value, str) or value in _QUOTED_NUMBERS)
            and (number := as_number(value)) is not None
        }
    step, time = row.pop("_step", record.step.num), row.pop("_timestamp", math.nan)
    row.pop("_runtime", None)
    history.add(step, time, row)


def _values(items: Iterable[Any]) -> dict[str, Any]:
    return {item.key or "/".join(item.nested_key): parsed(item.value_json) for item in items}
