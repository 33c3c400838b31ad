"""``profile timeline``: its output, its pages, and where it parses."""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from browsing import HOSTILE, figure_slot, shown
from dump_files import memory_csv, profile, write_ascend, write_group_lists
from local_ray import ray_environment
from trace_files import (
    BASE_NS,
    mstx_capture,
    nvtx_export,
    nvtx_range,
    overlap,
    process,
    span,
    stage,
    torch_trace,
    training_step,
    write,
)

from torchrl_obs.cli.app import execute
from torchrl_obs.profile import Capture, ProfileError, parser, read_timeline, registry, view
from torchrl_obs.profile.parallel import Failure, map_files
from torchrl_obs.profile.timeline.intervals import Spans
from torchrl_obs.profile.timeline.timeline import Timeline
from torchrl_obs.web.profile import timeline_page
from torchrl_obs.web.profile.timeline import write_html
from torchrl_obs.web.render import render

ON_RAY = """
import subprocess, sys, ray
address = ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", num_cpus=1)
program, folder, *commands = sys.argv[1:]
options = ["--analysis", "--ray", address.address_info["gcs_address"]]
for command in commands:
    subprocess.run([program, "profile", command, folder, *options], check=True)
"""
OWN_PARSER = """
from torchrl_obs.cli.app import main
from torchrl_obs.profile import Capture, parser, view
parser("timeline", "mine", lambda path: True)(lambda path: [Capture("mine", 7, [(0, 1)])])
view("timeline", ".html")(lambda result, file: file.write(str(list(result.lanes)).encode()))
main()
"""


@pytest.fixture
def timeline(capsys):
    def run(*arguments):
        return execute(["profile", "timeline", *map(str, arguments)]), *capsys.readouterr()

    return run


@pytest.fixture
def traces(tmp_path):
    """Rank 1 is slow and starts 2 ms later. Rank 2's file is cut short."""
    folder = tmp_path / "traces"
    torch_trace(folder, training_step(30_000), rank=0)
    torch_trace(folder, training_step(90_000), rank=1, base=BASE_NS + 2 * 10**6)
    damaged = torch_trace(folder, training_step(30_000), rank=2)
    damaged.write_bytes(damaged.read_bytes()[:-20])
    return folder


def test_it_prints_the_analysis_and_names_the_damaged_file(timeline, traces):
    status, out, err = timeline(traces)
    assert status == 0
    assert "Rank 1 of actor is the slowest in update" in out
    assert "actor\t0\t100\t30\t70\t70\t0\n" in out
    assert "aten::mm\toperator\t120\t120\t2\n" in out
    assert err.startswith("Skipped actor/prof_rank-2_1.json.gz: It is cut short")


def test_json_is_the_summary_events_and_can_be_read_again(timeline, traces, tmp_path):
    out = timeline(traces, "--json", "-o", saved := tmp_path / "events.json")[1]
    assert json.loads(out) == [
        {
            "name": "actor",
            "role": "actor",
            "domain": "default",
            "start_time_ms": BASE_NS / 1e6 + 2 * rank,
            "end_time_ms": BASE_NS / 1e6 + 2 * rank + 100,
            "duration_ms": 100,
            "rank_id": rank,
            "tid": 100,
        }
        for rank in (0, 1)
    ]
    assert saved.read_text() == out == timeline(saved, "--json")[1]


def test_the_analysis_as_json_is_the_tables_of_python(timeline, traces):
    analysis, tables = json.loads(timeline(traces, "--analysis")[1]), read_timeline(traces)
    for name in ("ranks", "stages", "operators"):
        assert analysis[name] == getattr(tables, name).to_pylist() != []
    assert [problem["path"] for problem in analysis["problems"]] == ["actor/prof_rank-2_1.json.gz"]


def test_outputs_go_by_suffix_and_replace_only_our_pages(timeline, traces, tmp_path):
    for name in ("t.parquet", "t.png", "t.html", "t.html"):
        assert timeline(traces, "-o", tmp_path / name)[0] == 0
    assert pq.read_table(tmp_path / "t.parquet") == read_timeline(traces).table
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    notes = write(tmp_path / "notes.html", "mine")
    assert (timeline(traces, "-o", notes)[0], notes.read_text()) == (2, "mine")
    assert "format of" in timeline(traces, "-o", tmp_path / "t.docx")[2]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing", "does not exist"),
        ("empty", "holds nothing that `profile timeline` reads"),
        ("traces/actor/prof_rank-2_1.json.gz", "prof_rank-2_1.json.gz: It is cut short"),
    ],
)
def test_with_nothing_to_read_it_exits_2(timeline, traces, tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    status, out, err = timeline(tmp_path / name, "-o", tmp_path / "t.html")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "traces"]


def test_a_page_needs_neither_torch_nor_arrow(traces, tmp_path):
    code = (
        "import sys; from torchrl_obs.cli.app import execute; status = execute(sys.argv[1:]); "
        "sys.exit(status or sorted({'torch', 'pyarrow', 'bokeh'} & set(sys.modules)) or 0)"
    )
    arguments = ["profile", "timeline", traces, "--workers", "1", "-o", tmp_path / "t.html"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)


def test_the_page_draws_lanes_on_one_clock_and_zooms(timeline, traces, tmp_path, page):
    events = [stage(HOSTILE, 0, 5000), span(HOSTILE, 0, 4000)]
    torch_trace(traces, events, role=HOSTILE.replace("/", ""), base=BASE_NS + 10**8)
    _, out, _ = timeline(traces, "-o", path := tmp_path / "t.html")
    assert "\x1b" not in out
    page.goto(path.as_uri())
    lanes = shown(slot := figure_slot(page, "Timeline"))
    assert lanes["lanes"][:2] == ["rank 0 · actor", "rank 1 · actor"]
    spans = zip(*(lanes[key] for key in ("lane", "name", "depth", "start", "end")), strict=True)
    assert [(lanes["names"][name], *rest) for lane, name, *rest in spans if lane == 1] == [
        ("actor", 0, 0.002, 0.102),
        ("update", 1, 0.002, 0.102),
        ("waiting in communication", 2, 0.092, 0.102),
    ]
    slot.locator(".overlay").hover()
    page.mouse.wheel(0, -400)
    page.wait_for_function("() => location.href.includes('time=')")
    low, high = shown(slot)["range"]
    assert 0 < low < high < 0.105
    assert "Rank 1 of actor is the slowest" in page.inner_text("#stragglers")
    assert "prof_rank-2_1.json.gz" in page.inner_text("#skipped")
    assert "<img src=x" in page.inner_text("#operators")


def test_the_dashboards_page_has_the_same_body(traces):
    assert "Rank 1 of actor is the slowest" in render(*timeline_page(traces))


def test_among_many_ranks_the_slowest_and_the_median_come_first(tmp_path):
    for rank in range(21):
        torch_trace(tmp_path, training_step(90_000 if rank == 17 else 30_000 + rank), rank=rank)
    few, every = timeline_page(tmp_path).values["lanes"]
    assert (few.lanes, len(every.lanes)) == (["rank 10 · actor", "rank 17 · actor"], 21)


def test_a_page_of_1024_crowded_ranks_stays_under_20_mb(traces, tmp_path):
    [file, _] = read_timeline(traces).files
    [capture] = file.value
    spans = Spans.of([(f"layer {n}", capture.start + n, capture.start + n + 1) for n in range(300)])
    captures = [
        Capture(role, rank, capture.intervals, spans=spans, span_count=300, usage=capture.usage)
        for role in ("rollout", "reference", "actor")
        for rank in range(1024)
    ]
    with (path := tmp_path / "t.html").open("wb") as page:
        write_html(Timeline(traces, [file._replace(value=captures)], []), page)
    assert path.stat().st_size < 20e6
    text = path.read_text()
    assert "rank 1023 · actor" in text
    assert "the shortest and deepest are left out" in text


def test_perfetto_gets_every_event_on_one_clock_with_ranks_and_flows_apart(timeline, tmp_path):
    flow = [{"ph": ph, "id": 1, "pid": 100, "tid": 1, "ts": 5, "name": "fwdbwd"} for ph in "sf"]
    for rank in (0, 1):
        events = [process("python", 100), span("aten::mm", 5.001, 2, shape=[3]), *flow]
        torch_trace(tmp_path, events, rank=rank, base=BASE_NS + rank * 10**6)
    early = overlap("aten::add", f"{BASE_NS // 1000 - 10}", 1, pid=100)
    free = overlap("Free", f"{BASE_NS // 1000 + 7}.123", 1)
    mstx_capture(tmp_path, [process("Overlap Analysis"), free, early], "npu")
    nvtx_export(tmp_path, [nvtx_range(1, 0, 3000)], {1: "generate"}, origin=BASE_NS + 10**4)

    path = tmp_path / "merged.json.gz"
    assert timeline(tmp_path, "--perfetto", path)[0] == 0
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert sorted((e["ts"], e["name"], names[e["pid"]]) for e in events if e["ph"] == "X") == [
        (0, "aten::add", "npu rank 0: 100"),
        (15.001, "aten::mm", "actor rank 0: python"),
        (17.123, "Free", "npu rank 0: Overlap Analysis"),
        (20, "generate", "generate rank 0: 7"),
        (1015.001, "aten::mm", "actor rank 1: python"),
    ]
    assert [e["args"] for e in events if e["name"] == "aten::mm"] == [{"shape": [3]}] * 2
    assert [e["id"] for e in events if e["name"] == "fwdbwd"] == [1, 1, 2, 2]
    assert read_timeline(tmp_path).table.num_rows == 4  # The merged trace is not read as a fifth.


def test_perfetto_gets_a_trace_of_many_blocks_whole(timeline, tmp_path):
    torch_trace(tmp_path, [span("aten::mm", at, 1, place=at) for at in range(20_000)])
    assert timeline(tmp_path, "--perfetto", tmp_path / "merged.json")[0] == 0
    events = json.loads((tmp_path / "merged.json").read_text())["traceEvents"]
    found = [(event["ts"], event["args"]["place"]) for event in events if event["ph"] == "X"]
    assert found == [(at, at) for at in range(20_000)]


def test_a_parser_and_a_view_are_one_function_each(timeline, tmp_path, monkeypatch):
    for table in (registry.PARSERS, registry.VIEWS):
        monkeypatch.setitem(table, "timeline", dict(table["timeline"]))

    @parser("timeline", "spans", lambda path: path.suffix == ".spans")
    def parse(path):
        return [Capture("actor", int(path.stem), [(0, int(path.read_text()))])]

    @view("timeline", ".txt")
    def write_durations(result, file):
        file.write(str(result.table["duration_ms"].to_pylist()).encode())

    for rank in (0, 1):
        write(tmp_path / f"{rank}.spans", f"{rank + 1}000000")
    assert timeline(tmp_path, "--workers", "2", "-o", tmp_path / "t.txt")[0] == 0
    assert (tmp_path / "t.txt").read_text() == "[1.0, 2.0]"


def test_what_a_script_registers_goes_before_ours(traces, tmp_path):
    arguments = ["profile", "timeline", traces, "--workers", "2", "-o", tmp_path / "t.html"]
    subprocess.run([sys.executable, "-c", OWN_PARSER, *arguments], check=True, capture_output=True)
    assert (tmp_path / "t.html").read_text() == "[('mine', 7)]"


def test_filters(timeline, traces):
    torch_trace(traces, training_step(30_000), role="ref", rank=1)
    nvtx_export(traces, [nvtx_range(1, 0, 30), nvtx_range(2, 40, 50)], {1: "ref", 2: "reward"})

    def lanes(*options):
        rows = json.loads(timeline(traces, "--json", *options)[1])
        return sorted((row["role"], row["rank_id"]) for row in rows)

    assert lanes("--rank", "1") == [("actor", 1), ("ref", 1)]
    assert lanes("--role", "ref") == [("ref", 0), ("ref", 1)]
    status, _, err = timeline(traces, "--rank", "9")
    assert (status, "passes the filters" in err) == (2, True)


def test_captures_that_a_resume_replaced_are_not_read_with_the_run(tmp_path):
    torch_trace(tmp_path / "profiles/step-3", training_step(30_000))
    torch_trace(replaced := tmp_path / "profiles/replaced/step-3", training_step(90_000))
    assert read_timeline(tmp_path).ranks["compute_ms"].to_pylist() == [30]
    assert read_timeline(replaced).ranks["compute_ms"].to_pylist() == [90]


def test_workers_are_other_processes_and_keep_the_order():
    told = []
    values = map_files(
        lambda n: (6 // n, os.getpid()), [1, 0, 2], workers=2, progress=lambda *a: told.append(a)
    )
    assert (values[0][0], type(values[1]), values[2][0]) == (6, Failure, 3)
    assert os.getpid() not in (values[0][1], values[2][1])
    assert told == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_a_killed_worker_is_an_error_and_no_hang():
    with pytest.raises(ProfileError, match="killed"):
        map_files(lambda _: os.kill(os.getpid(), signal.SIGKILL), [1, 2], workers=2)


def test_ray_gives_the_same(traces, tmp_path):
    write_group_lists(traces, [[5, 1, 2], [2, 3, 3]])
    write_ascend(traces, memory_csv([("mm", 8, 10, 50)]), role="npu")
    commands = ["timeline", "experts", "memory"]
    program = Path(sys.executable).with_name("torchrl-obs")
    done = subprocess.run(
        [sys.executable, "-c", ON_RAY, program, traces, *commands],
        env=os.environ | ray_environment(tmp_path / "home"),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == "".join(profile(name, traces, "--analysis").out for name in commands)


@pytest.mark.parametrize(("address", "variable"), [("local", ""), ("", ""), ("auto", "local")])
def test_it_never_starts_a_ray_of_its_own(traces, monkeypatch, address, variable):
    import ray

    monkeypatch.setenv("RAY_ADDRESS", variable)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started."))
    with pytest.raises(ProfileError, match="running cluster"):
        read_timeline(traces, ray=address)


def test_an_address_without_ray_is_refused(traces):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        program = Path(sys.executable).with_name("torchrl-obs")
        command = [program, "profile", "timeline", traces, "--ray"]
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        done = subprocess.run([*command, address], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"Cannot reach Ray at {address}" in done.stderr
