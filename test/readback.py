"""Read back what each backend stored, as ``{name: [(step, value), ...]}``."""

import json
import struct
from collections import defaultdict
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

WANDB_HEADER, WANDB_BLOCK = 7, 32 * 1024
WANDB_CHUNK = struct.Struct("<IHB")
WHOLE_CHUNK, LAST_CHUNK = 1, 4
REAL_RUNS = Path(__file__).parents[2] / "shared" / "real-runs"


def real_run(name):
    """A public log, from beside the checkout. The test is skipped where there is none."""
    if not (REAL_RUNS / name).exists():
        pytest.skip(f"{REAL_RUNS / name} is absent")
    return REAL_RUNS / name


def run_curves(run):
    """What a ``Run`` shows, to compare with the readings below, which share no code with it."""
    columns = run.metrics().to_pydict()
    steps = columns.pop("step")
    return {
        name: [point for point in zip(steps, values, strict=True) if point[1] is not None]
        for name, values in columns.items()
    }


def tensorboard_events(folder):
    keep_all = {"scalars": 0, "histograms": 0, "tensors": 0}
    return EventAccumulator(str(folder), size_guidance=keep_all).Reload()


def tensorboard_curves(folder):
    events = tensorboard_events(folder)
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def csv_curves(folder):
    root = Path(folder) / "scalars"
    curves = {}
    for path in root.rglob("*.csv"):
        rows = (line.split(",") for line in path.read_text().splitlines())
        name = path.relative_to(root).as_posix().removesuffix(".csv")
        curves[name] = [(int(step), float(value)) for step, value in rows]
    return curves


def wandb_records(folder):
    """The records of the finished offline runs under ``folder``, oldest first."""
    for path in sorted(Path(folder).rglob("*.wandb")):
        data, offset, pending = path.read_bytes(), WANDB_HEADER, b""
        while offset + WANDB_CHUNK.size <= len(data):
            room = WANDB_BLOCK - offset % WANDB_BLOCK
            if room < WANDB_CHUNK.size:
                offset += room
                continue
            _, length, kind = WANDB_CHUNK.unpack_from(data, offset)
            offset += WANDB_CHUNK.size + length
            pending += data[offset - length : offset]
            if kind in (WHOLE_CHUNK, LAST_CHUNK):
                yield Record.FromString(pending)
                pending = b""


def wandb_rows(folder):
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
        for record in wandb_records(folder)
        if (items := record.history.item)
    ]


def wandb_curves(folder):
    """Each metric against the x axis that the run declared for it."""
    axes = {r.metric.name: r.metric.step_metric for r in wandb_records(folder)}
    curves = defaultdict(list)
    for row in wandb_rows(folder):
        for name, value in row.items():
            if axes.get(name):
                curves[name].append((row[axes[name]], value))
    return dict(curves)
