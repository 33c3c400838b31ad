"""Each format gives its summary events, whatever is awkward about it."""

import json
import re
from decimal import Decimal
from pathlib import Path

import pytest
from trace_files import (
    BASE_NS,
    mstx_capture,
    nvtx_export,
    nvtx_range,
    overlap,
    process,
    span,
    torch_trace,
    write,
)

from torchrl_obs.profile import ProfileError, read_timeline
from torchrl_obs.profile.registry import CHECKS

SAMPLES = Path(__file__).parents[3] / "shared/profile-samples"
needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="RL-Insight's samples are absent")
ANALYSIS = [process("Overlap Analysis"), overlap("Computing", "1773285904640626.314", 145.623)]


def rows(folder, *fields):
    found = [event._asdict() for event in read_timeline(folder, workers=1).event_rows]
    return [tuple(row[field] for field in fields) for row in found] if fields else found


def row(name, start_ms, end_ms, rank, tid):
    times = {"start_time_ms": start_ms, "end_time_ms": end_ms, "duration_ms": end_ms - start_ms}
    floats = {key: float(value) for key, value in times.items()}
    return {"name": name, "role": name, "domain": "default", **floats, "rank_id": rank, "tid": tid}


def checked(path):
    [check] = [c for c in CHECKS if ".timeline." in c.run.__module__ and c.matches(path)]
    return list(check.run(path))


@needs_samples
def test_the_mstx_sample_agrees_with_a_plain_reading():
    [path] = (SAMPLES / "mstx").rglob("trace_view.json")
    events = json.loads(path.read_text(), parse_float=Decimal)
    pid = next(e["pid"] for e in events if e["args"].get("name") == "Overlap Analysis")
    timed = [e for e in events if e["ph"] == "X" and e["pid"] == pid]
    start = min(Decimal(e["ts"]) for e in timed) / 1000
    end = max(Decimal(e["ts"]) + e["dur"] for e in timed) / 1000
    assert rows(SAMPLES / "mstx") == [row("actor_update", start, end, 0, pid)]
    [usage] = read_timeline(SAMPLES / "mstx").rank_rows
    assert usage[3:] == (0.145623, 12.782896, 12.782896, 0.749015)
    assert checked(path) == []


@needs_samples
def test_the_nvtx_samples_agree_with_a_plain_reading():
    expected = []
    for path in (SAMPLES / "nvtx").rglob("*.jsonl"):
        tables = {line["table"]: line for line in map(json.loads, path.read_text().splitlines())}
        origin, event = Decimal(tables["ANALYSIS_DETAILS"]["startTime"]), tables["NVTX_EVENTS"]
        times = ((origin + event[key]) / 10**6 for key in ("start", "end"))
        rank = int(tables["META_DATA_CAPTURE"]["value"].split('"')[1])
        pid = re.split(r"[_.]", path.name)[2]
        expected.append(row(tables["StringIds"]["value"], *times, rank, pid))
        assert checked(path) == []
    assert len(expected) == 6
    assert rows(SAMPLES / "nvtx") == sorted(expected, key=lambda row: row["start_time_ms"])


@needs_samples
def test_the_summary_sample_is_read_as_it_is():
    [path] = (SAMPLES / "summary_event").iterdir()
    assert rows(path) == [pytest.approx(row, abs=1e-3) for row in json.loads(path.read_text())]


def test_torch_time_counts_from_each_traces_own_base(tmp_path):
    torch_trace(tmp_path, [span("a", 1000.5, 2000.25)], rank=0, displayTimeUnit="ns")
    torch_trace(tmp_path, [span("a", 9000, 1000)], rank=1, base=BASE_NS - 10**9)
    base = Decimal(BASE_NS) / 10**6
    assert rows(tmp_path) == [
        row("actor", base - 991, base - 990, 1, 100),
        row("actor", base + Decimal("1.0005"), base + Decimal("3.00075"), 0, 100),
    ]


def test_torch_rows_span_only_events_with_both_times_and_take_the_first_pid(tmp_path):
    events = [
        {"ph": "M", "name": "process_name", "pid": "", "tid": "", "ts": 0},
        {"ph": "i", "name": "Record Window End", "pid": "", "tid": "", "ts": 10**6},
        span("negative start", -5, 10**6),
        span("negative length", 0, -1),
        span("no length", 0, None),
        span("PyTorch Profiler (0)", 2000, 3000, "Trace", "PyTorch Profiler", "Spans"),
        span("a", 3000, 1) | {"args": None},
    ]
    torch_trace(tmp_path, events, base=None)
    assert rows(tmp_path) == [row("actor", 2, 5, 0, "")]


def test_torch_traces_may_be_plain_and_lack_distributed_info(tmp_path):
    for name in ("host_1.2.pt.trace.json", "prof_rank-3_1.json.gz", "my trace.json"):
        torch_trace(tmp_path, [span("a", 0, 1)], name=name, distributedInfo=None)
    torch_trace(tmp_path, [span("a", 0, 1)], rank=5, name="prof_rank-4_1.json")
    assert sorted(rows(tmp_path, "rank_id")) == [(0,), (0,), (3,), (5,)]


def test_other_files_are_passed_over(tmp_path):
    torch_trace(tmp_path, [span("a", 0, 1)])
    torch_trace(tmp_path, [span("a", 0, 1)], name="host_1.async_llm.2.pt.trace.json.gz")
    write(tmp_path / "config.json", '{"lr": 1}')
    write(tmp_path / "rollouts.jsonl", '{"table": "mine"}')
    write(tmp_path / "summary_event_data.json", json.dumps(rows(tmp_path)))
    timeline = read_timeline(tmp_path)
    assert (timeline.table.num_rows, timeline.problems) == (1, [])


def test_replicas_with_equal_ranks_get_their_own_lanes(tmp_path):
    for role, rank, part in [("replica_0", 0, 1), ("replica_0", 0, 2), ("replica_1", 0, 1)]:
        torch_trace(tmp_path, [span("a", part, 1)], role, rank, f"h_1.{part}.pt.trace.json.gz")
    lanes = read_timeline(tmp_path, workers=1).lanes
    assert {lane: len(own) for lane, own in lanes.items()} == {
        ("replica_0", 0): 2,
        ("replica_1", 0): 1,
    }


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"traceEvents": []}, "no event with both ts and dur"),
        ({"traceEvents": None}, "no array traceEvents"),
        ({"traceEvents": [span("a", "soon", 1)]}, "malformed.*ts"),
        ({"traceEvents": [7]}, "malformed"),
        ({"traceEvents": [span("a", 1e300, 1)]}, "after 2100"),
        ({"traceEvents": [span("a", 4e15, 4e15)]}, "after 2100"),
        ({"baseTimeNanoseconds": "noon"}, "baseTimeNanoseconds"),
        ({"distributedInfo": {"rank": "first"}}, "rank is 'first'"),
    ],
)
def test_a_wrong_torch_trace_is_refused_with_its_cause(tmp_path, members, message):
    torch_trace(tmp_path, [span("a", 0, 1)], **members)
    with pytest.raises(ProfileError, match=f"prof_rank-0_1.json.gz: .*{message}"):
        read_timeline(tmp_path)


def test_mstx_rows_span_the_first_overlap_analysis_to_the_nanosecond(tmp_path):
    events = [
        overlap("Free", "1773285904640000.001", 626.313),
        *ANALYSIS,
        overlap("Free", "1773285904000000", 1) | {"args": None},
        overlap("Free", "1773285904000000", 1) | {"args": None, "cat": "free"},
        process("Overlap Analysis", pid=5),
        overlap("Computing", "1773285905000000", 1, pid=5),
    ]
    mstx_capture(tmp_path, events, rank=12)
    start, end = Decimal("1773285904640.000001"), Decimal("1773285904640.771937")
    assert rows(tmp_path) == [row("actor", start, end, 12, 3_550_586_784)]


def test_mstx_roles_come_from_metadata_or_else_the_folder(tmp_path):
    mstx_capture(tmp_path, ANALYSIS, "a", metadata={"role": "critic"})
    mstx_capture(tmp_path, ANALYSIS, "b", metadata={"role": ""})
    mstx_capture(tmp_path, ANALYSIS, "b", name="host_20260101_130000")
    assert rows(tmp_path, "role") == [("critic",), ("b",), ("b",)]


def test_mstx_captures_without_a_row_are_named(tmp_path):
    mstx_capture(tmp_path, ANALYSIS, "good")
    mstx_capture(tmp_path, ANALYSIS[1:], "no_analysis")
    mstx_capture(tmp_path, None, "raw")
    timeline = read_timeline(tmp_path, workers=1)
    assert timeline.table["role"].to_pylist() == ["good"]
    without, raw = map(str, timeline.problems)
    assert re.match("no_analysis/.*no Overlap Analysis", without)
    assert re.match("raw/.*profile preprocess", raw)


def test_nvtx_reads_pushed_ranges_and_keeps_inner_ones_in_their_lane(tmp_path):
    ranges = [
        nvtx_range(1, 0, 9 * 10**6),
        nvtx_range(2, 10**6, 2 * 10**6, kind=59),
        nvtx_range(None, 10**7, 2 * 10**7, kind=59) | {"text": "save"},
        nvtx_range(1, 5, None, kind=34),
    ]
    nvtx_export(tmp_path, ranges, {1: "update", 2: "backward"}, origin=10**9)
    assert rows(tmp_path) == [
        row("update", 1000, 1009, 0, "7"),
        row("backward", 1001, 1002, 0, "7"),
        row("save", 1010, 1020, 0, "7"),
    ]
    assert list(read_timeline(tmp_path).lanes) == [("update", 0), ("save", 0)]


def test_an_unresolved_text_id_costs_only_its_range(tmp_path):
    path = nvtx_export(tmp_path, [nvtx_range(9, 0, 5), nvtx_range(1, 5, 9)], {1: "update"})
    nvtx_export(tmp_path, [nvtx_range(9, 6, 9)], {9: "other file"}, pid=8)
    assert rows(tmp_path, "name") == [("update",), ("other file",)]
    [problem] = read_timeline(tmp_path, workers=1).problems
    assert "1 of its 2 ranges cannot be read: textId 9 has no string" in problem.message
    assert "textId 9" in checked(path)[0]


def test_nvtx_numbers_may_be_text_and_the_suffix_upper_case(tmp_path):
    path = nvtx_export(tmp_path, [nvtx_range("1", "0", 2e6, "60")], {"1": "a"}, origin="1000000")
    path.rename(path.with_suffix(".JSONL"))
    assert rows(tmp_path) == [row("a", 1, 3, 0, "7")]


def test_the_last_rank_wins_and_local_rank_does_not_count(tmp_path):
    variables = ['RANK="1"', "rank=12", 'LOCAL_RANK="3"', 'RANK="x"', 'NODE_RANK="4"']
    nvtx_export(tmp_path, [nvtx_range(1, 0, 5)], {1: "a"}, variables)
    assert rows(tmp_path, "rank_id") == [(12,)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"variables": ['LOCAL_RANK="0"']}, "no RANK"),
        ({"origin": None}, "no startTime"),
        ({"rows": []}, "no range"),
        ({"rows": [nvtx_range(1, 5, None)]}, "no end"),
    ],
)
def test_a_wrong_nvtx_export_is_refused_with_its_cause(tmp_path, change, message):
    nvtx_export(tmp_path, **{"rows": [nvtx_range(1, 0, 5)], "strings": {1: "a"}} | change)
    with pytest.raises(ProfileError, match=message):
        read_timeline(tmp_path)


def test_hosts_with_their_own_clocks_each_start_at_zero(tmp_path):
    for rank, origin in enumerate([10**15, 10**15 + 500, 3 * 10**15]):
        nvtx_export(tmp_path, [nvtx_range(1, 0, 10**6)], {1: "a"}, [f"RANK={rank}"], origin, rank)
        clock = read_timeline(tmp_path, workers=1).clock
        assert clock.zeros == [10**15, 10**15, 3 * 10**15][: rank + 1]
        assert re.search(["^$", "only ranks of one host", "2 clocks"][rank], clock.caveat)


def test_torch_and_mstx_share_the_epoch(tmp_path):
    torch_trace(tmp_path, [span("a", 7, 1)])
    mstx_capture(tmp_path, ANALYSIS)
    assert read_timeline(tmp_path, workers=1).clock == ([BASE_NS + 7000] * 2, BASE_NS + 7000, "")


def test_checks_name_what_a_format_demands(tmp_path):
    events = [span("a", 0, 1), {"ph": "X", "name": "b", "tid": 1, "ts": 0}]
    assert checked(torch_trace(tmp_path, events, distributedInfo={"rank": 0})) == [
        "pid is missing from 1 of its 2 events.",
        "dur is missing from 1 of its 2 events.",
        "distributedInfo has no world_size and no backend.",
    ]
    folder = mstx_capture(tmp_path, ANALYSIS)
    write(folder / "profiler_info_0.json", '{"config": 1, "start_info": 1, "end_info": 1}')
    assert checked(next(folder.rglob("trace_view.json"))) == [
        "profiler_info_0.json has no torch_npu_version, cann_version, rank_id."
    ]
