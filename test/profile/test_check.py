import json

import pytest
from dump_files import (
    SAMPLES,
    group_list_path,
    memory_csv,
    needs_samples,
    profile,
    write_ascend,
    write_group_lists,
)

from torchrl_obs.profile import check_profiles
from torchrl_obs.profile.verl_log import KEYWORDS

LOG = "\n".join(f"\x1b[36m(TaskRunner pid=1)\x1b[0m {word.upper()} 1" for word in KEYWORDS)
EVENT = {"role": "a", "name": "a", "rank_id": 0, "start_time_ms": 1.0, "end_time_ms": 2.0}
BLOCKS = [("mm", 8, 10, 50)]


def messages(path, **options):
    return [problem.message for problem in check_profiles(path, workers=1, **options).problems]


@needs_samples
def test_every_sample_is_sound():
    report = check_profiles(SAMPLES)
    assert report.problems == []
    assert {kind for kind, *_ in report.kinds()} == {
        *("Ascend operator memory", "MSTX", "NVTX", "summary events", "verl log")
    }


def test_exit_statuses_and_each_problem_with_its_file(tmp_path):
    (tmp_path / "notes.log").write_text("of another program")
    status, _, err = profile("check", tmp_path)
    assert (status, "holds nothing" in err) == (2, True)
    assert profile("check", tmp_path / "absent").status == 2

    write_group_lists(tmp_path, [[2, 1]])
    write_ascend(tmp_path, memory_csv(BLOCKS))
    (tmp_path / "train.log").write_text(LOG)
    status, out, _ = profile("check", tmp_path)
    assert (status, "No problems in 4 files" in out) == (0, True)

    damaged = [group_list_path(tmp_path, 1), tmp_path / "verl.log", tmp_path / "a.json.gz"]
    for path in damaged:
        path.write_text("x")
    damaged.append(write_ascend(tmp_path, "Name,Size(KB)\na,1\n", rank=1))
    status, out, _ = profile("check", tmp_path, "--json")
    report = json.loads(out)
    assert (status, report["ok"], len(report["entries"])) == (1, False, 9)
    assert sorted(tmp_path / problem["path"] for problem in report["problems"]) == sorted(damaged)
    out = profile("check", tmp_path).out
    assert all(f"{p['path']}: {p['message']}" in out for p in report["problems"])


def test_all_problems_of_a_memory_capture_are_listed(tmp_path):
    capture = write_ascend(tmp_path, memory_csv([("a", -1, 1, None)])).parents[1]
    (capture / "profiler_metadata.json").unlink()
    (capture / "profiler_info_0.json").write_text("{}")
    (capture / "ASCEND_PROFILER_OUTPUT/trace_view.json").write_text("[{")
    causes = ["no allocation", "no profiler_metadata.json", "no rank_id", "cut short"]
    for message, cause in zip(messages(tmp_path), causes, strict=True):
        assert cause in message


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([EVENT], None),
        ([], "no "),
        ([EVENT | {"end_time_ms": 0.5}], "ends before"),
        *(([{k: v for k, v in EVENT.items() if k != field}], field) for field in EVENT),
    ],
)
def test_summary_events(tmp_path, rows, cause):
    (path := tmp_path / "summary_event_data.json").write_text(json.dumps(rows))
    assert [cause in message for message in messages(path)] == ([True] if cause else [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_verl_log_in_any_case_and_encoding(tmp_path, encoding):
    (tmp_path / "train.log").write_text(LOG, encoding)
    assert messages(tmp_path) == []


def test_what_a_verl_log_lacks(tmp_path):
    path = tmp_path / "train.log"
    path.write_text("")
    assert messages(path) == ["It is empty."]
    path.write_text(" " * (64 << 10) + LOG)
    assert messages(path) == ["Neither its name nor its first 64 KiB has the word verl."]
    path.write_text(LOG.replace("ACTOR/LR", "") + " " * (2 << 20) + "actor/lr")
    assert messages(path) == ["Its first 2 MiB lack 'actor/lr'."]


def test_the_keywords_can_be_overridden(tmp_path):
    (path := tmp_path / "verl.log").write_text("step:1 - actor/pg_loss:0.1")
    assert profile("check", path).status == 1
    assert profile("check", path, "--keyword", "Actor/PG_loss", "--keyword", "step:").status == 0
    assert messages(path, keywords="reward") == ["Its first 2 MiB lack 'reward'."]
