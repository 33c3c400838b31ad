"""Real traces of a two-rank gloo job, in which one rank is slowed on purpose."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from torchrl_obs.profile import read_timeline
from torchrl_obs.profile.timeline.findings import stragglers


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    command = [sys.executable, Path(__file__).parents[1] / "profiled_rank.py", folder]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize(
    ("role", "slow", "spent_on"), [("sleeps", 1, "idle_ms"), ("computes", 0, "compute_ms")]
)
def test_the_slowed_rank_is_named_with_what_it_did(job, role, slow, spent_on):
    timeline = read_timeline(job / role)
    [update] = [row for row in timeline.stages.to_pylist() if row["stage"] == "update"]
    assert (update["slowest_rank"], update["cause"]) == (slow, "busy")
    assert stragglers(timeline.stage_rows, str)[0].startswith(f"Rank {slow} of {role} is the slow")
    ranks = timeline.ranks.to_pylist()
    assert ranks[slow][spent_on] > 500 > ranks[1 - slow][spent_on]
    assert ranks[1 - slow]["waiting_ms"] > 500


def test_operator_totals_agree_with_key_averages(job):
    rows = read_timeline(job).operators.to_pylist()
    paths = list(job.glob("*/*.averages"))
    assert len(paths) == 4
    for path in paths:
        ours = {
            row["name"]: [row["calls"], row["self_ms"], row["total_ms"]]
            for row in rows
            if (row["role"], row["rank_id"]) == (path.parent.name, int(path.stem))
        }
        theirs = json.loads(path.read_text())
        assert {"recurse", "gloo:all_reduce", "ProfilerStep*", "aten::sum"} <= set(theirs)
        # One that is still open when profiling stops is given another end in the file.
        for event in load(path.with_name(f"prof_rank-{path.stem}_1.json.gz"))["traceEvents"]:
            if event["name"].startswith("gloo:") and event["args"].get("finished") is False:
                theirs[event["name"]][2] = ours[event["name"]][2]
        assert ours == {name: pytest.approx(row, abs=1e-4) for name, row in theirs.items()}


def test_rows_agree_with_a_plain_reading(job):
    found = {(row.role, row.rank_id): row for row in read_timeline(job).event_rows}
    assert len(found) == 4
    for path in job.glob("*/*.json.gz"):
        trace = load(path)
        timed = [event for event in trace["traceEvents"] if "dur" in event]
        ends = min(e["ts"] for e in timed), max(e["ts"] + e["dur"] for e in timed)
        row = found[path.parent.name, trace["distributedInfo"]["rank"]]
        expected = [(trace["baseTimeNanoseconds"] / 1000 + end) / 1000 for end in ends]
        assert [row.start_time_ms, row.end_time_ms] == pytest.approx(expected, abs=1e-3)
        assert row.tid == trace["traceEvents"][0]["pid"]
