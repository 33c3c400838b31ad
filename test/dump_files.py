"""Write expert and memory dumps, and run ``torchrl-obs profile`` on them."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

import pytest

from torchrl_obs.cli.app import execute

SAMPLES = Path(__file__).parents[2] / "shared" / "profile-samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no ../shared/profile-samples")

EPOCH_US = 1_780_000_000_000_000
CSV_HEADER = (
    "Name,Size(KB),Allocation Time(us),Release Time(us),Duration(us),"
    "Allocation Total Allocated(MB),Allocation Total Reserved(MB),Allocation Total Active(MB),"
    "Release Total Allocated(MB),Release Total Reserved(MB),Device Type"
)


class Output(NamedTuple):
    status: int
    out: str
    err: str


def profile(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = execute(["profile", *map(str, arguments)])
    return Output(status, out.buffer.getvalue().decode(), err.getvalue())


def group_list_path(root, stage=0, step=1, role="ref", rank=0):
    folder = root / f"step_{step}" / role / f"rank{rank}" / "dump_tensor_data"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"NPU.npu_grouped_matmul.{stage}.forward.kwargs.group_list.pt"


def write_group_lists(root, vectors, **place):
    import torch

    for stage, vector in enumerate(vectors):
        torch.save(torch.as_tensor(vector), group_list_path(root, stage, **place))


def memory_csv(blocks, before=1000.0, device="NPU:0", shift=0):
    """Each block is its name, its MB, and the µs of its allocation and of its release or None."""
    changes = [(start, size) for _, size, start, _ in blocks]
    changes += [(end, -size) for _, size, _, end in blocks if end is not None]

    def total(time):
        return before + sum(size for at, size in changes if at <= time)

    def cell(time):
        return f'"{time:.3f}\t"'

    lines, zero = [CSV_HEADER], EPOCH_US + shift
    for name, size, start, end in blocks:
        times = ["", ""] if end is None else [cell(zero + end), cell(end - start)]
        totals = [total(start), 4096, total(start)]
        totals += ["", ""] if end is None else [total(end), 4096]
        cells = [name, size * 1024, cell(zero + start), *times, *totals, device]
        lines.append(",".join(map(str, cells)))
    return "\n".join(lines) + "\n"


def write_ascend(root, text, operators=(), role="actor", rank=0, name="20260101_120000"):
    """Each operator is its name, start, duration and stack. Returns the path of the CSV."""
    capture = root / role / f"host{rank}_{name}_ascend_pt"
    (output := capture / "ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
    (capture / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": str(rank)}))
    (capture / "profiler_metadata.json").write_text("{}")
    events = [
        {"ph": "X", "cat": "cpu_op", "name": operator, "pid": 1, "tid": 1, "dur": duration}
        | {"ts": f"{EPOCH_US + start:.3f}", "args": {"Call stack": stack}}
        for operator, start, duration, stack in operators
    ]
    events.append({"ph": "M", "name": "process_name", "pid": 1, "tid": 0, "args": {"name": "a"}})
    (output / "trace_view.json").write_text(json.dumps(events))
    (path := output / "operator_memory.csv").write_text(text)
    return path
