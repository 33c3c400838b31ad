"""Time ``profile timeline`` beside reading the same traces with the standard library.

Run it alone on the machine: ``python benchmarks/profiles.py [--scale 0.1]``.
It needs torch, and about 200 MB in the temporary folder.

The traces are real: ``torch.profiler`` records the training steps of a transformer, with shapes.
A larger trace repeats those steps, and each rank gets a copy.
"""

import argparse
import gzip
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

from doctor import Cost, measure
from recording import COMMANDS, in_new_process, table

TRACE_BYTES, RANKS, MANY_RANKS = 29_000_000, 8, 1024

# The least that a reader does: one file after another, and the span of each.
BASELINE = """
import gzip, json, pathlib, sys
def span(path):
    trace = json.loads(gzip.decompress(path.read_bytes()))
    events = [event for event in trace["traceEvents"] if "dur" in event]
    return min(e["ts"] for e in events), max(e["ts"] + e["dur"] for e in events)
for path in sorted(pathlib.Path(sys.argv[1]).rglob("*.json.gz")):
    print("span", span(path))
"""


def record(path: Path, steps: int, layers: int) -> None:
    import torch
    from torch.profiler import profile, record_function

    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, layers)
    optimizer = torch.optim.AdamW(model.parameters())
    with profile(record_shapes=True) as profiler:
        for _ in range(steps):
            with record_function("forward"):
                loss = model(torch.randn(2, 8, 32)).square().mean()
            with record_function("backward"):
                loss.backward()
            optimizer.step()
    profiler.export_chrome_trace(str(path))


def write_ranks(folder: Path, recorded: Path, size: float, ranks: int) -> Path:
    """The recorded events again and again, each time later, until there are ``size`` bytes."""
    head, key, rest = recorded.read_text().partition('"traceEvents": [')
    events = rest[: rest.rindex("]")]
    pieces = re.split(r'(?<="ts": )(\d+)', events)
    times = [int(piece) for piece in pieces[1::2]]
    period, body = max(times) - min(times) + 1, bytearray()
    for repeat in range(copies := max(1, round(size / len(events)))):
        pieces[1::2] = [str(time + repeat * period) for time in times]
        ending = "," if repeat + 1 < copies else "]}"
        body += gzip.compress(f"{''.join(pieces)}{ending}".encode(), 6)
    (folder / "actor_update").mkdir(parents=True)
    for rank in range(ranks):
        info = f'"distributedInfo": {{"backend": "gloo", "rank": {rank}, "world_size": {ranks}}},'
        start = gzip.compress(f"{head}{info}{key}".encode())
        (folder / "actor_update" / f"prof_rank-{rank}_1.json.gz").write_bytes(start + body)
    print(f"<!-- {folder.name}: {ranks} traces of {copies * len(events) / 1e6:.1f} MB -->")
    return folder


def ours(folder: Path, repeats: int, *options: str | Path) -> Cost:
    page = folder.with_suffix(".html")
    command = [COMMANDS / "torchrl-obs", "profile", "timeline", folder, "-o", page, *options]
    return measure(command, "aten::", repeats)


@cache
def baseline(folder: Path) -> Cost:
    return measure([sys.executable, "-c", BASELINE, folder], "span", 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the size of traces.")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        in_new_process(record, large := root / "large.json", 1, 6)
        in_new_process(record, small := root / "small.json", 1, 1)
        usual = write_ranks(root / "usual", large, TRACE_BYTES * scale, RANKS)
        tenfold = write_ranks(root / "tenfold", large, 10 * TRACE_BYTES * scale, 1)
        many = write_ranks(root / "many", small, 0, max(1, round(MANY_RANKS * scale)))
        table("Traces", "Ours", "Standard library", "Time ratio", "CPU ratio", "Page")
        for name, folder, repeats, options in [
            ("8 of 29 MB", usual, 5, []),
            ("The same, `--workers 1`", usual, 3, ["--workers", "1"]),
            ("1 of 290 MB", tenfold, 1, []),
            ("1,024 of 0.5 MB", many, 1, []),
        ]:
            cost, peer = ours(folder, repeats, *options), baseline(folder)
            ratios = peer.seconds / cost.seconds, peer.cpu_seconds / cost.cpu_seconds
            page = folder.with_suffix(".html").stat().st_size / 1e6
            cells = [name, cost, peer, *(f"{ratio:.1f}x" for ratio in ratios), f"{page:.1f} MB"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
