import csv
import io
import json

import numpy as np
import pytest
from dump_files import (
    CSV_HEADER,
    EPOCH_US,
    SAMPLES,
    memory_csv,
    needs_samples,
    profile,
    write_ascend,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs.profile import ProfileError, read_memory
from torchrl_obs.profile.memory.running import Nesting, Spans

BLOCKS = [("mm", 8, 10, 50), ("add", 2.5, 20, 30), ("mm", 4, 40, None), ("cat", 1, 60, 70)]


def read(root, **options):
    return read_memory(root, workers=1, **options)


@needs_samples
def test_the_sample_agrees_with_a_plain_reading():
    (path,) = SAMPLES.glob("memory/*/*/*/operator_memory.csv")
    events = json.loads(path.with_name("trace_view.json").read_text())
    with path.open() as file:
        cells = list(csv.DictReader(file))
    expected = []
    for row in cells:
        time = float(row["Allocation Time(us)"])
        running = [
            event["args"]["Call stack"]
            for event in events
            if event["name"] == row["Name"] and 0 <= time - float(event["ts"]) <= event["dur"] + 100
        ]
        expected.append(
            {
                "role": "memory_data",
                "rank_id": 0,
                "name": row["Name"],
                "size_kb": float(row["Size(KB)"]),
                "start_time_ms": time / 1000,
                "duration_ms": float(row["Duration(us)"] or 0) / 1000,
                "total_allocated_mb": float(row["Allocation Total Allocated(MB)"]),
                "total_reserved_mb": float(row["Allocation Total Reserved(MB)"]),
                "total_active_mb": float(row["Allocation Total Active(MB)"]),
                "device_type": "NPU:0",
                "call_stack": "".join(running),
                "call_stack_top": "".join(running).split(";\r\n")[0],
            }
        )
    memory = read(SAMPLES / "memory")
    assert memory.table.select(list(expected[0])).to_pylist() == expected
    # The others come milliseconds after the only operator of their name.
    assert sum(bool(row["call_stack"]) for row in expected) == 9
    totals = [float(v) for row in cells for k, v in row.items() if "Total Allocated" in k and v]
    (peak,) = memory.peaks.to_pylist()
    assert peak["peak_allocated_mb"] == max(totals)
    assert peak["before_capture_mb"] == totals[0] - 0.5 / 1024
    assert "lacks some allocations" in memory.notes[-1]  # It is the start of a longer file.


def test_the_peak_includes_what_was_held_before_the_capture(tmp_path):
    write_ascend(tmp_path, memory_csv(BLOCKS, before=1000))
    memory = read(tmp_path)
    (peak,) = memory.peaks.to_pylist()
    assert (peak["peak_allocated_mb"], peak["before_capture_mb"]) == (1012, 1000)
    assert (peak["peak_reserved_mb"], peak["peak_time_ms"]) == (4096, (EPOCH_US + 40) / 1000)
    over_time = memory.over_time["allocated_mb"].to_pylist()
    assert over_time == [1000, 1008, 1010.5, 1008, 1012, 1004, 1005, 1004]
    assert memory.table["live_at_peak"].to_pylist() == [True, False, True, False]
    assert memory.table["duration_ms"].to_pylist() == [0.04, 0.01, 0, 0.01]
    assert memory.live.select(["name", "size_kb", "blocks"]).to_pylist() == [
        {"name": "mm", "size_kb": 12 * 1024, "blocks": 2}
    ]
    assert "12 MiB\t2\tmm" in profile("memory", tmp_path).out
    assert json.loads(profile("memory", tmp_path, "--json").out) == memory.table.to_pylist()
    (summary,) = json.loads(profile("memory", tmp_path, "--analysis").out)["peaks"]
    assert (summary["peak_allocated_mb"], summary["live"][0]["name"]) == (1012, "mm")


def test_an_operator_that_is_long_finished_is_not_blamed(tmp_path):
    operators = [
        ("mm", 5, 10, "a.py(1): f;\r\nmain.py(9): run"),
        ("add", 0, 25, "outer"),
        ("add", 12, 2, "inner, and finished"),
        ("other", 995, 10, "of another name"),
        ("cat", 2001, 5, "not begun"),
        ("pow", 2900, 50, "just finished"),
    ]
    starts = [("mm", 10), ("add", 20), ("mm", 1000), ("cat", 2000), ("pow", 3000)]
    write_ascend(tmp_path, memory_csv([(name, 1, at, None) for name, at in starts]), operators)
    table = read(tmp_path).table
    assert table["call_stack"].to_pylist() == [operators[0][3], "outer", "", "", "just finished"]
    assert table["call_stack_top"].to_pylist() == ["a.py(1): f", "outer", "", "", "just finished"]


def test_a_round_time_is_no_rounded_one(tmp_path):
    write_ascend(tmp_path, memory_csv([("mm", 1, 0, None)]))
    assert read(tmp_path).table["start_time_ms"].to_pylist() == [EPOCH_US / 1000]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 15)), unique=True))
def test_the_innermost_span_is_that_of_a_plain_search(pairs):
    spans = Spans()
    for label, (start, duration) in enumerate(pairs):
        spans.add(start, duration, label)
    nesting = Nesting(spans)
    for time, found in enumerate(nesting.innermost(np.arange(50))):
        running = [pair for pair in pairs if pair[0] <= time <= sum(pair)]
        latest = max(running, key=lambda pair: (pair[0], -pair[1]), default=None)
        assert (pairs[nesting.label[found]] if found >= 0 else None) == latest


@settings(max_examples=30)
@given(st.permutations(range(1, 17)), st.lists(st.integers(1, 99), min_size=8, max_size=8))
def test_what_is_live_adds_up_to_the_peak(tmp_path_factory, times, sizes):
    lives = [sorted(times[at : at + 2]) for at in range(0, 16, 2)]
    blocks = [
        (f"op{n}", size, start, end if n % 4 else None)
        for n, (size, (start, end)) in enumerate(zip(sizes, lives, strict=True))
    ]
    write_ascend(root := tmp_path_factory.mktemp("blocks"), memory_csv(blocks, before=500))
    live = [[b for b in blocks if b[2] <= time < (b[3] or 99)] for time in range(17)]
    fullest = max(live, key=lambda held: sum(block[1] for block in held))
    memory = read(root)
    assert memory.peaks["peak_allocated_mb"].to_pylist() == [500 + sum(b[1] for b in fullest)]
    assert sorted(memory.live["name"].to_pylist()) == [block[0] for block in fullest]


def test_blank_totals_are_0_in_rows_but_no_dip_in_the_curve(tmp_path):
    rows = ["a,1024,1,,,101,200,101,,,NPU:0", "b,2048,2,5,3,,,,,,NPU:0"]
    write_ascend(tmp_path, "\n".join([CSV_HEADER, *rows, ""]))
    memory = read(tmp_path)
    assert memory.table["total_allocated_mb"].to_pylist() == [101, 0]
    assert memory.over_time["allocated_mb"].to_pylist() == [100, 101, 103, 101]


def test_releases_of_older_blocks(tmp_path):
    rows = [
        "a,-4096,1,,500,96,200,96,,,NPU:0",
        "b,2048,,2,,,,,94,200,NPU:0",
        "c,1024,3,,,95,200,95,,,NPU:0",
    ]
    write_ascend(tmp_path, "\n".join([CSV_HEADER, *rows, ""]))
    memory = read(tmp_path)
    assert memory.table["size_kb"].to_pylist() == [-4096, -2048, 1024]
    assert memory.table["duration_ms"].to_pylist() == [0.5, 0, 0]
    assert memory.over_time["allocated_mb"].to_pylist() == [100, 96, 94, 95]
    assert memory.devices[0].usage.parts_of_peak() == (100 << 20, 0, 0)


def test_each_role_rank_device_allocator_and_capture_is_apart(tmp_path):
    second = memory_csv(BLOCKS, 20, "NPU:1") + memory_csv([("cann::x", 3, 5, 6)], 0)
    write_ascend(tmp_path, memory_csv(BLOCKS, 10) + second, rank=10)
    write_ascend(tmp_path, memory_csv(BLOCKS, 30, shift=500), rank=2, name="a")
    path = write_ascend(tmp_path, memory_csv(BLOCKS, 40), rank=2, name="b")
    other = write_ascend(tmp_path, memory_csv(BLOCKS, 50), name="c")
    (other.parents[1] / "profiler_metadata.json").write_text('{"role": "ref"}')
    peaks = read_memory(tmp_path, workers=2).peaks.to_pydict()
    assert list(zip(peaks["label"], peaks["peak_allocated_mb"], strict=True)) == [
        ("actor rank 2 NPU:0, capture 1", 52),
        ("actor rank 2 NPU:0, capture 2", 42),
        ("actor rank 10 NPU:0", 22),
        ("actor rank 10 NPU:0 CANN", 3),
        ("actor rank 10 NPU:1", 32),
        ("ref rank 0 NPU:0", 62),
    ]
    assert tmp_path / peaks["file"][0] == path
    assert read(tmp_path, roles="ref").peaks["peak_allocated_mb"].to_pylist() == [62]
    assert len(read(tmp_path, ranks=[2]).devices) == 2


def resaved(text, delimiter=",", change=str.strip):
    rows = [[change(cell) for cell in row] for row in csv.reader(io.StringIO(text))]
    csv.writer(saved := io.StringIO(), delimiter=delimiter).writerows(rows)
    return saved.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: resaved(text).encode("utf-8-sig"),
        lambda text: resaved(text, "\t").encode("utf-16"),
        lambda text: resaved(text, ";", lambda cell: cell.replace(".", ",")).encode(),
        lambda text: f"Memory of rank 0\n\n{text}\n,,,,,,,,,,\n".encode(),
        lambda text: text.replace("Size(KB)", "size (kb)").rstrip().encode(),
    ],
)
def test_the_csv_as_users_save_it(tmp_path, save):
    path = write_ascend(tmp_path, text := memory_csv(BLOCKS))
    clean = read(tmp_path)
    path.write_bytes(save(text))
    again = read(tmp_path)
    assert (again.table, again.over_time, again.problems) == (clean.table, clean.over_time, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (memory_csv(BLOCKS).replace("Duration(us)", "Time"), r"columns: Duration\(us\)\."),
        (memory_csv([("a", -1, 1, None)]), "no allocation"),
        (memory_csv(BLOCKS).replace("8192", "8 MB"), "'8 MB', which is no plain number"),
        (f"{CSV_HEADER}\na,1,1.77979E+15,,,1,2,1,,,NPU:0\n", "rounded"),
        (f"{CSV_HEADER}\na,1,1779790000000000,,,1,2,1,,,NPU:0\n", "rounded"),
    ],
)
def test_a_bad_csv_is_refused_with_its_cause(tmp_path, text, cause):
    write_ascend(tmp_path, text)
    with pytest.raises(ProfileError, match=rf"operator_memory\.csv: .*{cause}"):
        read(tmp_path)


def test_damage_is_named_and_the_rest_is_read(tmp_path):
    write_ascend(tmp_path, memory_csv(BLOCKS)[:-30], rank=0)
    write_ascend(tmp_path, memory_csv(BLOCKS), rank=1).with_name("trace_view.json").write_text("[{")
    write_ascend(tmp_path, "", rank=2).unlink()
    write_ascend(tmp_path, memory_csv(BLOCKS).replace("8192", ""), rank=3)
    memory = read(tmp_path)
    assert [device.usage.count for device in memory.devices] == [3, 4, 3]
    causes = ["line 5", "trace_view.json: It is cut short", "profile_memory=True", "row 1"]
    for problem, cause in zip(sorted(memory.problems), causes, strict=True):
        assert cause in problem.message
