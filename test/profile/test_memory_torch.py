import gzip
import json
from collections import Counter

import pytest
import torch
from dump_files import profile

from torchrl_obs.profile import ProfileError, check_profiles, read_memory

MB = 1 << 20


def keep_big_block():
    return torch.empty(8 * MB, dtype=torch.uint8)


def work():
    torch.empty(4 * MB, dtype=torch.uint8)
    kept = keep_big_block()
    torch.nn.Linear(64, 64)(torch.randn(32, 64)).sum().backward()
    return kept


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """The trace's path, its events, and what the profiler itself makes of them."""
    path = tmp_path_factory.mktemp("actor") / "prof_rank-3_0.json"
    with torch.profiler.profile(profile_memory=True, with_stack=True) as profiler:
        work()
    profiler.export_chrome_trace(str(path))
    return path, json.loads(path.read_text()), profiler


def test_a_real_trace_agrees_with_a_plain_reading(real):
    path, trace, _ = real
    events = trace["traceEvents"]
    changes = sorted((e for e in events if e["name"] == "[memory]"), key=lambda e: e["ts"])

    def running(category, moment):
        spans = [e for e in events if e.get("cat") == category and e["tid"] == moment["tid"]]
        around = [e for e in spans if e["ts"] <= moment["ts"] <= e["ts"] + e["dur"]]
        return [e["name"] for e in sorted(around, key=lambda e: e["dur"])]

    expected, held = [], {}
    for event in changes:
        args = event["args"]
        if (row := held.pop(args["Addr"], None)) and args["Bytes"] < 0:
            row["duration_ms"] = pytest.approx((event["ts"] - row.pop("ts")) / 1000)
            continue
        start = trace["baseTimeNanoseconds"] / 1e6 + event["ts"] / 1000
        expected.append(
            {
                "rank_id": 3,
                "device_type": "CPU",
                "name": [*running("cpu_op", event), ""][0],
                "size_kb": args["Bytes"] / 1024,
                "start_time_ms": pytest.approx(start, abs=1e-3, rel=0),
                "duration_ms": 0,
                "total_allocated_mb": args["Total Allocated"] / MB,
                "call_stack": ";\r\n".join(running("python_function", event)),
                "ts": event["ts"],
            }
        )
        held[args["Addr"]] = expected[-1]
    for row in expected:
        row.pop("ts", None)
    memory = read_memory(path)
    assert len(expected) > 5
    assert memory.table.select(list(expected[0])).to_pylist() == expected
    totals = [event["args"]["Total Allocated"] / MB for event in changes]
    assert memory.over_time["allocated_mb"].to_pylist()[1:] == totals
    assert memory.peaks["peak_allocated_mb"].to_pylist() == [max(totals)]
    assert check_profiles(path).problems == []


def test_the_peak_blames_the_block_that_was_kept(real):
    path, _, profiler = real
    memory = read_memory(path)
    largest, *others = memory.live.to_pylist()
    assert (largest["name"], largest["size_kb"]) == ("aten::empty", 8 * 1024)
    assert "keep_big_block" in largest["call_stack"].split(";\r\n")[1]
    assert sum(row["size_kb"] for row in others) < 1024
    assert "keep_big_block" in profile("memory", path).out

    ours = Counter()
    for row in memory.table.to_pylist():
        ours[row["name"]] += row["size_kb"] * 1024
    theirs = {event.key: event.self_cpu_memory_usage for event in profiler.key_averages()}
    assert ours["aten::empty"] == theirs["aten::empty"]


def change(ts, size, address, total, tid=1, name="[memory]", device=(1, 2)):
    args = {"Bytes": size * MB, "Total Allocated": total * MB, "Total Reserved": 64 * MB}
    args |= {"Addr": address, "Device Type": device[0], "Device Id": device[1]}
    return {"ph": "i", "name": name, "pid": 1, "tid": tid, "ts": ts, "args": args}


def span(category, name, ts, dur, tid=1):
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur}


def write_trace(root, events, rank=0):
    (path := root / "actor" / f"prof_rank-{rank}_0.json.gz").parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))
    return path


def test_cuda_events_across_threads_with_reused_addresses(tmp_path):
    high = 2**63 - 512  # Addresses that float64 would not tell apart.
    events = [
        span("cpu_op", "aten::mm", 0, 15),
        span("user_annotation", "update", 0, 100),
        span("cpu_op", "on another thread", 0, 100, tid=2),
        change(5, -10, 1, 30),
        change(10, 8, high, 38),
        change(11, 1, high + 1, 39),
        change(12, 2, high, 2, device=(0, -1)),
        change(20, 16, high, 47),
        change(30, 500, 0, 47, name="[OutOfMemory]"),
        change(40, -16, high, 31),
    ]
    events.insert(7, change(20, -8, high, 31, tid=2))  # At the same time as the next, but first.
    write_trace(tmp_path, events)
    memory = read_memory(tmp_path)
    cpu, cuda = memory.peaks.to_pylist()
    assert (cpu["device_type"], cpu["peak_allocated_mb"]) == ("CPU", 2)
    assert (cuda["device_type"], cuda["peak_allocated_mb"]) == ("CUDA:2", 47)
    assert (cuda["before_capture_mb"], cuda["peak_reserved_mb"]) == (40, 64)
    device = memory.fullest()[0]
    assert [holder[::2] for holder in device.usage.holders()] == [
        ("update", 16 * MB),
        ("aten::mm", MB),
    ]
    assert device.usage.parts_of_peak() == (30 * MB, 17 * MB, 0)
    assert memory.table["size_kb"].to_pylist()[1:] == [1024 * n for n in (-10, 8, 1, 16)]
    assert "CUDA:2 ran out of memory for 500 MiB" in profile("memory", tmp_path).out
    assert memory.notes == ["For call stacks, profile with with_stack=True."]


def test_traces_without_memory_and_damaged_ones_are_named(tmp_path):
    write_trace(tmp_path, [span("cpu_op", "aten::mm", 0, 15)])
    with pytest.raises(ProfileError, match="profile_memory=True"):
        read_memory(tmp_path)
    cut = write_trace(tmp_path, [change(1, 1, 1, 1)], rank=1)
    cut.write_bytes(cut.read_bytes()[:-20])
    write_trace(tmp_path, [change(1, 1, 1, 1) | {"args": {}}], rank=2)
    write_trace(tmp_path, [change(1, 1, 1, 1)], rank=3)
    status, out, err = profile("memory", tmp_path)
    assert (status, "actor rank 3 CUDA:2\t1 MiB" in out) == (0, True)
    for line, cause in zip(err.splitlines(), ["no memory", "cut short", "no Bytes"], strict=True):
        assert cause in line
