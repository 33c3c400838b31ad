"""One of two gloo ranks: ``profiled_rank.py FOLDER RANK``. Each role has another fault."""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.profiler import profile, record_function


def recurse(depth):
    with record_function("recurse"):
        for _ in range(depth):
            recurse(depth - 1)


def compute(seconds):
    matrix, end = torch.ones(300, 300), time.monotonic() + seconds
    while time.monotonic() < end:
        matrix @ matrix


def main(folder, rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(16)).sum().backward()
    optimizer.step()
    for role, slow_rank, delay in [("sleeps", 1, time.sleep), ("computes", 0, compute)]:
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=2, repeat=1)
        with profile(schedule=schedule, with_stack=role == "sleeps") as profiler:
            for step in range(3):
                dist.barrier()
                with record_function("update"):
                    if rank == slow_rank and step:
                        delay(0.4)
                    model(torch.randn(4, 16)).sum().backward()
                    optimizer.step()
                recurse(3)
                profiler.step()
        (folder / role).mkdir(exist_ok=True)
        profiler.export_chrome_trace(str(folder / role / f"prof_rank-{rank}_1.json.gz"))
        frames = {event.name for event in profiler.events() if event.is_python_function}
        averages = {
            row.key: (row.count, row.self_cpu_time_total / 1000, row.cpu_time_total / 1000)
            for row in profiler.key_averages()
            if row.key not in frames
        }
        (folder / role / f"{rank}.averages").write_text(json.dumps(averages))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
