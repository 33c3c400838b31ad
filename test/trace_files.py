"""Write small traces in each format that ``profile timeline`` reads. Times are microseconds."""

import gzip
import json

BASE_NS = 1_770_000_000_000_000_000


def span(name, ts, dur, cat="cpu_op", tid=1, pid=100, **args):
    fields = {"name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}
    return {"ph": "X", "cat": cat, **fields}


def stage(name, ts, dur, tid=1):
    return span(name, ts, dur, "user_annotation", tid)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode(), 1) if path.suffix == ".gz" else text.encode())
    return path


def torch_trace(root, events, role="actor", rank=0, name=None, base=BASE_NS, **members):
    trace = {
        "distributedInfo": {"backend": "gloo", "rank": rank, "world_size": 2},
        "baseTimeNanoseconds": base,
        "traceEvents": events,
    } | members
    trace = {key: value for key, value in trace.items() if value is not None}
    return write(root / role / (name or f"prof_rank-{rank}_1.json.gz"), json.dumps(trace))


def training_step(work, wall=100_000):
    """Computes for ``work``, and then waits in an all-reduce for the others."""
    return [
        stage("update", 0, wall),
        span("aten::mm", 0, work),
        stage("gloo:all_reduce", work, wall - work, tid=2),
    ]


def overlap(name, ts, dur, pid=3_550_586_784):
    return {"ph": "X", "name": name, "pid": pid, "tid": 0, "ts": ts, "dur": dur, "args": {}}


def process(name, pid=3_550_586_784):
    return {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}


def mstx_capture(root, events, role="actor", rank=0, name="host_20260101_120000", metadata=None):
    folder = root / role / f"{name}_ascend_pt"
    keys = ("config", "start_info", "end_info", "torch_npu_version", "cann_version")
    info = dict.fromkeys(keys, "") | {"rank_id": str(rank)}
    write(folder / f"profiler_info_{rank}.json", json.dumps(info))
    if metadata is not None:
        write(folder / "profiler_metadata.json", json.dumps(metadata))
    if events is not None:
        write(folder / "ASCEND_PROFILER_OUTPUT/trace_view.json", json.dumps(events))
    return folder


def nvtx_range(text_id, start, end, kind=60):
    """In nanoseconds."""
    return {
        "table": "NVTX_EVENTS",
        "eventType": kind,
        "textId": text_id,
        "start": start,
        "end": end,
    }


def nvtx_export(root, rows, strings, variables=('RANK="0"',), origin=5 * 10**15, pid=7):
    """With the ranges before what they refer to."""
    name = "PROCESS_0:ENVIRONMENT_VARIABLE"
    lines = [
        *rows,
        *({"table": "StringIds", "id": key, "value": text} for key, text in strings.items()),
        *({"table": "META_DATA_CAPTURE", "name": name, "value": value} for value in variables),
        *([{"table": "ANALYSIS_DETAILS", "startTime": origin}] if origin else []),
    ]
    return write(root / f"worker_process_{pid}.1.jsonl", "\n".join(map(json.dumps, lines)))
