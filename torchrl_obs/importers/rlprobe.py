"""A recording of rlprobe."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import Row, as_number, as_step, as_time
from torchrl_obs.importers.json_files import json_lines, load_json
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables import parquet
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.importers.tables.metrics import add_metrics
from torchrl_obs.recording.layout import RecordingError

FORMAT = "an rlprobe recording"

_MANIFEST = "manifest.json"
_SCHEMA_VERSION = 1
_COMPONENT = "reward_component."


def recognises(source: Source) -> bool:
    if _MANIFEST not in source.entries and source.path.name != _MANIFEST:
        return False
    text = Source(_folder(source) / _MANIFEST).text
    return all(f'"{key}"' in text for key in ("schema_version", "run_id", "algorithm"))


def read(source: Source) -> Log:
    folder = _folder(source)
    manifest = load_json(Source(folder / _MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("schema_version") != _SCHEMA_VERSION:
        raise RecordingError(f"Its schema_version is not {_SCHEMA_VERSION}, the one that is known.")
    log = Log()
    log.algorithm = str(manifest.get("algorithm"))
    # Closing joins the parts into one file.
    whole = [*folder.glob("steps.parquet")]
    steps = _rows(whole or sorted(folder.glob("steps/part-*.parquet")), log)
    add_metrics(log, Table.of(map(_metrics, steps)))
    if isinstance(config := manifest.get("trainer_config"), dict):
        log.set_config(config)
    if whole:
        log.end("finished")
    for rank in [folder, *sorted(folder.glob("rank-*"))]:
        shards = sorted(rank.glob("samples/*.parquet"))
        for step, row in Table.of(_rows(shards, log)).by_step(["step"], log):
            log.add_samples(step, [_sample(row)])
        for path in rank.glob("events.jsonl"):
            for event in json_lines(Source(path), log.report):
                _add_event(log, event)
    return log


def _folder(source: Source) -> Path:
    return source.path if source.entries else source.path.parent


def _rows(paths: list[Path], log: Log) -> Iterator[Row]:
    for path in paths:
        try:
            yield from parquet.read_rows(Source(path))
        except RecordingError as error:  # A kill can leave the last file half written.
            log.report(f"Skipped a file. {error}")


def _metrics(row: Row) -> Row:
    row.pop("rank", None)
    buckets = row.pop("kl_positional", None)
    if isinstance(buckets, list) and len(buckets) >= 4:
        with np.errstate(all="ignore"):
            quarters = np.array_split(np.array([as_number(kl) for kl in buckets], float), 4)
            row["kl_positional"] = {f"quarter_{n}": q.mean() for n, q in enumerate(quarters, 1)}
    # What the user logged beyond rlprobe's own fields gets its own name back.
    return {name.removeprefix("extra."): cell for name, cell in row.items() if cell is not None}


def _sample(row: Row) -> Row:
    sample = {name: cell for name, cell in row.items() if cell is not None}
    names = [name for name in sample if name.startswith(_COMPONENT)]
    components = {name.removeprefix(_COMPONENT): sample.pop(name) for name in names}
    return sample | {"reward_components": components or None}


def _add_event(log: Log, event: dict[str, Any]) -> None:
    kind, message = str(event.get("kind")), str(event.get("message") or "")
    step = None if event.get("step") is None else as_step(event["step"])
    log.add_event(kind, step, message, as_time(event.get("timestamp")))
    if kind == "crash":
        log.end("cancelled" if message.startswith(("signal", "Keyboard")) else "failed", message)
