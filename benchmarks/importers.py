"""Time ``Run(path).metrics()`` on other trainers' logs, beside a peer on the same file.

Run it alone on the machine:
``python benchmarks/importers.py [--only tensorboard|console|wandb|tables] [--scale 0.1]``.
It needs the ``benchmark`` extra, and about 1 GB in the temporary folder.
"""

import argparse
import ast
import json
import os
import random
import re
import resource
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

from recording import in_new_process, table

NAMES = [f"train/metric_{index}" for index in range(40)]
REPEATS = 3
# Imported before the clock starts, as the peer's are.
LIBRARIES = ("torchrl_obs.run.run", "torchrl_obs.run.foreign", "torchrl_obs.importers.registry")


def ours(path: Path) -> int:
    """Each reader gives the number of points that it read."""
    from torchrl_obs import Run

    columns = Run(path).metrics().drop_columns("step").columns
    return sum(len(column) - column.null_count for column in columns)


def event_accumulator(path: Path) -> int:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(path), size_guidance={"scalars": 0, "tensors": 0}).Reload()
    tags = events.Tags()
    curves = [*map(events.Scalars, tags["scalars"]), *map(events.Tensors, tags["tensors"])]
    return sum(map(len, curves))


def plain_script(path: Path) -> int:
    """The loop that people write for their own log: no steps, restarts, phases or endings."""
    rows = []
    with path.open(newline="\n") as file:
        for line in file:
            if found := re.search(r"\{'loss'.*\}", line):
                rows.append({k: float(v) for k, v in ast.literal_eval(found[0]).items()})
            elif found := re.search(r"step:\d+ - (.*)", line):
                rows.append({k: float(v) for k, v in re.findall(r"(\S+):(\S+)", found[1])})
    return sum(map(len, rows))


def plain_wandb(path: Path) -> int:
    """W&B has no reader. This is the tests' own, which checks nothing and aligns no axes."""
    rows = import_module("readback").wandb_rows(path)
    return sum(not name.startswith("_") for row in rows for name in row)


def pandas_frame(path: Path) -> int:
    """With every digit, as ours has."""
    import pandas

    if path.suffix == ".csv":
        frame = pandas.read_csv(path, float_precision="round_trip")
    else:
        frame = pandas.read_json(path, lines=True, precise_float=True)
    return int(frame.drop(columns="step").count().sum())


def timed(reader: Callable[[Path], int], path: Path, imports: tuple[str, ...]) -> tuple[float, ...]:
    """Seconds of CPU without the imports, the peak memory in MB, and the points."""
    sys.path.append(str(Path(__file__).parents[1] / "test"))
    for module in imports:
        import_module(module)
    if reader is ours:
        import_module(LIBRARIES[-1]).importers()
    start = time.process_time()
    points = reader(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.process_time() - start, peak, points


def compare(
    title: str, path: Path, peer: Callable[[Path], int], needs: str, peer_needs: str = "re"
) -> None:
    def median(reader: Callable[[Path], int], *imports: str) -> list[float]:
        runs = [in_new_process(timed, reader, path, imports) for _ in range(REPEATS)]
        return [statistics.median(side) for side in zip(*runs, strict=True)]

    seconds, memory, points = median(ours, *LIBRARIES, needs)
    peer_seconds, peer_memory, peer_points = median(peer, peer_needs)
    assert points == peer_points, (points, peer_points)
    print(f"| {title} | {seconds:.3f} s, {memory:.0f} MB ", end="")
    print(f"| {peer_seconds:.3f} s, {peer_memory:.0f} MB | {peer_seconds / seconds:.1f}x |")


def write_events(path: Path, points: int, per_event: int, as_tensors: bool) -> None:
    import google_crc32c
    from tensorboard.compat.proto.event_pb2 import Event

    def checksummed(data: bytes) -> bytes:  # TensorBoard's own writer would take minutes.
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    def events() -> Iterator[Event]:
        yield Event(wall_time=1.7e9, file_version="brain.Event:2")
        for step in range(points // len(NAMES)):
            for start in range(0, len(NAMES), per_event):
                event = Event(step=step, wall_time=1.7e9 + step)
                for name in NAMES[start : start + per_event]:
                    if as_tensors:
                        tensor = {"dtype": "DT_FLOAT", "float_val": [generator.gauss()]}
                        metadata = {"plugin_data": {"plugin_name": "scalars"}}
                        event.summary.value.add(tag=name, tensor=tensor, metadata=metadata)
                    else:
                        event.summary.value.add(tag=name, simple_value=generator.gauss())
                yield event

    generator = random.Random(0)
    with path.open("wb") as file:
        for event in events():
            payload = event.SerializeToString()
            file.write(checksummed(struct.pack("<Q", len(payload))) + checksummed(payload))


def console_steps(kind: str) -> Iterator[str]:
    """A step's output: a row of 40 numbers, amid bars or a few printed rollouts."""
    generator = random.Random(0)
    ray = "\x1b[36m(TaskRunner pid=4242)\x1b[0m "
    rollouts = f"{ray}So the total is 16 hours, since each of the 4 parts takes 4 hours.\n" * 100
    for step in range(1, 10**7):
        row = {name: f"{generator.gauss():.4g}" for name in NAMES}
        bar = f"\r{step // 10**5:3}%|#         | {step}/10000000 [00:01<00:09,  1.00it/s]"
        if kind == "verl":
            pairs = " - ".join(f"{name}:{value}" for name, value in row.items())
            yield f"{rollouts}{ray}step:{step} - {pairs}\n"
        else:
            generating = "\rProcessed prompts:  50%|#####     | 4/8 [00:01<00:01,  4.00it/s]" * 100
            row = {"loss": "0.1", **row, "epoch": f"{step / 10**7:.4g}"}
            yield f"{generating}\n{bar}\r{' ' * 60}\r{row}\n{bar}\n"


def write_console(path: Path, kind: str, size: int, long_line: int) -> None:
    with path.open("w", newline="") as file:
        bar = "\b 50%|#####     | 4/8 [00:01<00:01,  4.00it/s]"
        file.write(bar * (long_line // len(bar)) + "\n")
        for text in console_steps(kind):
            file.write(text)
            if file.buffer.tell() >= size:
                break


def write_wandb(folder: Path, points: int) -> None:
    import wandb

    generator = random.Random(0)
    with wandb.init(dir=folder, mode="offline") as run:
        for _ in range(points // len(NAMES)):
            run.log({name: generator.gauss() for name in NAMES})


def write_table(path: Path, rows: int) -> None:
    generator = random.Random(0)
    with path.open("w") as file:
        if is_csv := path.suffix == ".csv":
            print("step", *NAMES, sep=",", file=file)
        for step in range(rows):
            row = {"step": step} | {name: generator.gauss() for name in NAMES}
            print(",".join(map(str, row.values())) if is_csv else json.dumps(row), file=file)


def tensorboard(folder: Path, scale: float) -> None:
    table("TensorBoard", "Ours", "`EventAccumulator`", "Ratio")
    path = folder / "events.out.tfevents.1"
    accumulator = "tensorboard.backend.event_processing.event_accumulator"
    for points in (10_000, round(1_000_000 * scale)):
        for per_event, as_tensors in [(1, False), (len(NAMES), False), (1, True)]:
            in_new_process(write_events, path, points, per_event, as_tensors)
            title = f"{points:,} {'tensors' if as_tensors else 'points'}, {per_event} an event"
            compare(
                title, path, event_accumulator, "tensorboard.compat.proto.event_pb2", accumulator
            )


def console(folder: Path, scale: float) -> None:
    table("Console log", "Ours", "A plain script", "Ratio")
    path, sizes = folder / "train.log", [1, 100 * scale, 1000 * scale]
    cases = [(kind, size, 0.0) for kind in ("TRL", "verl") for size in sizes]
    for kind, size, line in [*cases, ("TRL", 101 * scale, 100 * scale)]:
        in_new_process(write_console, path, kind, round(size * 1e6), round(line * 1e6))
        title = f"{kind}, {size:,.0f} MB" + (f", with one line of {line:.0f} MB" if line else "")
        compare(title, path, plain_script, "re")


def wandb(folder: Path, scale: float) -> None:
    table("Offline W&B run", "Ours", "A plain script", "Ratio")
    for points in (10_000, round(1_000_000 * scale)):
        run = Path(tempfile.mkdtemp(dir=folder))
        in_new_process(write_wandb, run, points)
        [run] = run.glob("wandb/offline-*")
        compare(f"{points:,} points", run, plain_wandb, "wandb", "readback")


def tables(folder: Path, scale: float) -> None:
    table("Table", "Ours", "pandas", "Ratio")
    for name in ("log.csv", "log.jsonl"):
        in_new_process(write_table, folder / name, rows := round(100_000 * scale))
        title = f"{name}, {rows:,} rows of {len(NAMES)}"
        compare(title, folder / name, pandas_frame, "pyarrow.csv", "pandas")


def main() -> None:
    sections = {section.__name__: section for section in (tensorboard, console, wandb, tables)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sections)
    parser.add_argument("--scale", type=float, default=1.0, help="of the large inputs")
    options = parser.parse_args()
    os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_MODE="offline", WANDB_SILENT="true")
    for section in [sections[options.only]] if options.only else sections.values():
        with tempfile.TemporaryDirectory() as folder:
            section(Path(folder), options.scale)


if __name__ == "__main__":
    main()
