"""Time ``profile experts`` and ``profile memory`` beside a plain reading of the same dumps.

Run it alone on the machine: ``python benchmarks/profile_memory.py [--scale 0.1]``.
It makes its own dumps, which take about 1 GB in the temporary folder.

The plain readings use ``torch.load``, ``csv``, ``gzip`` and ``json``, one file after another. They
find the same worst imbalance or peak, and what was live at it, and draw nothing.
"""

import argparse
import bisect
import csv
import gzip
import io
import json
import random
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

LAYERS, EXPERTS = 48, 128
CSV_HEADER = (
    "Name,Size(KB),Allocation Time(us),Release Time(us),Active Release Time(us),Duration(us),"
    "Active Duration(us),Allocation Total Allocated(MB),Allocation Total Reserved(MB),"
    "Allocation Total Active(MB),Release Total Allocated(MB),Release Total Reserved(MB),"
    "Release Total Active(MB),Stream Ptr,Device Type"
)


def make_experts(root: Path, steps: int, ranks: int) -> None:
    import numpy as np
    import torch

    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(EXPERTS, 3.0), LAYERS)
    for step in range(steps):
        for rank in range(ranks):
            folder = root / f"step_{step}/actor_compute_log_prob/rank{rank}/dump_tensor_data"
            folder.mkdir(parents=True)
            for layer, share in enumerate(shares):
                torch.save(torch.from_numpy(rng.multinomial(32_768, share)), saved := io.BytesIO())
                for op in range(3 * layer, 3 * layer + 3):
                    name = f"NPU.npu_grouped_matmul.{op}.forward.kwargs.group_list.pt"
                    (folder / name).write_bytes(saved.getvalue())


def make_ascend(root: Path, rank: int, count: int) -> None:
    """Steps in which blocks pile up, as activations do, and are then freed in reverse."""
    output = root / f"actor_update/host_{rank}_20260101_120000_ascend_pt/ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    (output.parent / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": str(rank)}))
    (output.parent / "profiler_metadata.json").write_text("{}")
    rng, time, total = random.Random(rank), 1.78e15, 19_000.0
    outer = "".join(f";\r\ntorch/nn/modules/module.py({1700 + n}): _call_impl" for n in range(10))
    rows, events = [CSV_HEADER], []
    while len(rows) <= count:
        held = []
        for _ in range(min(count, 5000)):
            kind, size = rng.randrange(40), rng.choice([0.5, 64, 4096, 16_384])
            time, total = time + 40, total + size / 1024
            held.append((f"aten::op{kind}", size, time, total))
            stack = f"model.py({100 + kind}): forward{outer}"
            events.append(
                {"ph": "X", "name": held[-1][0], "pid": 1, "tid": 1, "ts": f"{time - 5:.3f}"}
                | {"dur": 20.0, "cat": "cpu_op", "args": {"Call stack": stack}}
            )
        for name, size, start, at_start in reversed(held):
            time, total = time + 40, total - size / 1024
            times = (start, time, time, time - start, time - start)
            totals = (at_start, 50_000, at_start, total, 50_000, total)
            cells = [name, size, *(f'"{t:.3f}\t"' for t in times), *totals, 6, f"NPU:{rank}"]
            rows.append(",".join(map(str, cells)))
    (output / "operator_memory.csv").write_text("\n".join(rows) + "\n")
    (output / "trace_view.json").write_text(json.dumps(events))


def make_torch(root: Path, ranks: int, steps: int) -> None:
    """One real trace of training a small transformer, once for each rank."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.Adam(model.parameters())
    with torch.profiler.profile(profile_memory=True, with_stack=True) as profiler:
        for _ in range(steps):
            model(torch.randn(8, 64, 32)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    (root / "actor_update").mkdir(parents=True)
    profiler.export_chrome_trace(str(trace := root / "trace"))
    packed = gzip.compress(trace.read_bytes(), 3)
    trace.unlink()
    for rank in range(ranks):
        (root / f"actor_update/prof_rank-{rank}_0.json.gz").write_bytes(packed)


def plain_experts(root: Path) -> str:
    import torch

    loads = (torch.load(path, weights_only=True).double() for path in root.rglob("*group_list.pt"))
    return f"{max(float(load.max() / load.mean()) for load in loads):.2f}"


def plain_ascend(root: Path) -> str:
    peaks = []
    for path in root.rglob("operator_memory.csv"):
        operators = defaultdict(list)
        for event in json.loads(path.with_name("trace_view.json").read_text()):
            operators[event["name"]].append((float(event["ts"]), event["args"]["Call stack"]))
        with path.open() as file:
            rows = list(csv.DictReader(file))
        top = max(rows, key=lambda row: float(row["Allocation Total Allocated(MB)"]))
        moment, live = float(top["Allocation Time(us)"]), Counter()
        for row in rows:
            start, spans = float(row["Allocation Time(us)"]), operators[row["Name"]]
            stack = spans[bisect.bisect(spans, (start,)) - 1][1]
            if start <= moment < start + float(row["Duration(us)"]):
                live[stack] += float(row["Size(KB)"])
        peaks.append(float(top["Allocation Total Allocated(MB)"]))
    return f"{max(peaks) / 1024:.4g} GiB"


def plain_torch(root: Path) -> str:
    """It names no operator and builds no call stack."""
    peak = 0
    for path in root.rglob("*.json.gz"):
        events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        changes = [event["args"] for event in events if event["name"] == "[memory]"]
        top, live = max(changes, key=lambda change: change["Total Allocated"]), {}
        for change in changes[: changes.index(top) + 1]:
            live[change["Addr"]] = max(0, change["Bytes"])
        peak = max(peak, top["Total Allocated"])
    return f"{peak / 2**20:.4g} MiB"


PLAIN = {"experts": plain_experts, "ascend": plain_ascend, "torch": plain_torch}


def compare(label: str, kind: str, root: Path, repeats: int) -> None:
    from doctor import measure
    from recording import COMMANDS, in_new_process

    answer = in_new_process(PLAIN[kind], root).lower()
    command = [COMMANDS / "torchrl-obs", "profile", kind if kind == "experts" else "memory", root]
    ours = measure(command, answer, repeats)
    page = measure([*command, "-o", root.with_suffix(".html"), "--force"], answer, 1)
    plain = measure([sys.executable, __file__, "--plain", kind, root], answer, repeats)
    ratios = " | ".join(f"{theirs / own:.1f}x" for own, theirs in zip(ours, plain, strict=True))
    megabytes = root.with_suffix(".html").stat().st_size / 1e6
    print(f"| {label} | {ours} | {plain} | {ratios} | {page.seconds:.2f} s, {megabytes:.1f} MB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the large dumps")
    parser.add_argument("--plain", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain:
        print(PLAIN[options.plain[0]](Path(options.plain[1])))
        return
    from recording import in_new_process, table

    table("Input", "Ours", "Plain", "Time ratio", "CPU ratio", "Memory ratio", "With the page")
    with tempfile.TemporaryDirectory() as folder:
        for size, scale, repeats in [("small", 0.05, 3), ("large", options.scale, 1)]:
            experts, ascend, traces = (Path(folder, f"{size}-{kind}") for kind in PLAIN)
            ranks, rows, steps = (max(1, round(n * scale)) for n in (64, 200_000, 40))
            in_new_process(make_experts, experts, 3, ranks)
            compare(f"Experts, {9 * LAYERS * ranks:,} files", "experts", experts, repeats)
            for rank in range(4):
                in_new_process(make_ascend, ascend, rank, rows)
            compare(f"Ascend memory, 4 ranks of {rows:,} rows", "ascend", ascend, repeats)
            in_new_process(make_torch, traces, 8, steps)
            compare(f"Torch memory, 8 traces of {steps} steps", "torch", traces, repeats)


if __name__ == "__main__":
    main()
