"""No Ascend device is at hand, so ``torch_npu`` is a stand-in with the real one's interface."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from dump_files import profile

OUTPUT = "ASCEND_PROFILER_OUTPUT"


@pytest.fixture
def calls(monkeypatch):
    """The captures that were analysed. One fails in the way that its name says."""
    made = []

    def analyse(profiler_path, *, export_type):
        assert (type(profiler_path), export_type) == (str, "text")
        made.append((capture := Path(profiler_path)).name)
        print("[INFO] Start parsing profiling data")
        if "silent" in capture.name or "empty" in capture.name:
            return
        (capture / OUTPUT).mkdir()
        if "raises" in capture.name:
            raise RuntimeError("msprof is missing")
        if "exits" in capture.name:
            sys.exit(3)
        (capture / OUTPUT / "trace_view.json").write_text("[]")

    package = SimpleNamespace(ExportType=SimpleNamespace(Text="text"))
    monkeypatch.setitem(sys.modules, "torch_npu.profiler", package)
    monkeypatch.setitem(
        sys.modules, "torch_npu.profiler.profiler", SimpleNamespace(analyse=analyse)
    )
    return made


def raw(root, *names):
    for name in names:
        (root / name / "FRAMEWORK").mkdir(parents=True)


def test_one_analysed_rank_does_not_hide_the_others_of_its_role(tmp_path, calls):
    raw(tmp_path, "actor/r0_ascend_pt", "actor/r1_ascend_pt", "actor/r10_ascend_pt", "ref/renamed")
    (output := tmp_path / "actor/r1_ascend_pt" / OUTPUT).mkdir()
    (output / "trace_view.json").write_text("[1]")
    status, out, _ = profile("preprocess", tmp_path, "--json")
    assert (status, calls) == (0, ["r0_ascend_pt", "r10_ascend_pt", "renamed"])
    kinds = [entry["kind"] for entry in json.loads(out)["entries"]]
    assert kinds == ["analysed", "already analysed", "analysed", "analysed"]
    assert (output / "trace_view.json").read_text() == "[1]"
    assert "already analysed\t4\t0" in profile("preprocess", tmp_path).out
    assert len(calls) == 3


def test_it_carries_on_after_failures_and_tries_them_again(tmp_path, calls):
    names = [f"{name}_ascend_pt" for name in ("1_raises", "2_silent", "3_exits", "4_fine")]
    raw(tmp_path / "actor", *names)
    status, out, _ = profile("preprocess", tmp_path)
    assert (status, calls) == (1, names)
    assert "1_raises_ascend_pt: RuntimeError: msprof is missing." in out
    assert f"2_silent_ascend_pt: torch_npu wrote no {OUTPUT}." in out
    assert "3_exits_ascend_pt: torch_npu exited with status 3." in out
    assert profile("preprocess", tmp_path).status == 1
    assert calls[4:] == names[:3]


def test_folders_of_no_known_layout_are_left_to_torch_npu(tmp_path, calls):
    for name in ("empty", "other"):
        (tmp_path / name).mkdir()
    entries = json.loads(profile("preprocess", tmp_path, "--json").out)["entries"]
    assert [entry["kind"] for entry in entries] == ["no raw data", "analysed"]


def test_refusals(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", None)
    status, _, err = profile("preprocess", tmp_path)
    assert (status, "no Ascend capture" in err) == (2, True)
    raw(tmp_path, "actor/r0_ascend_pt")
    status, out, err = profile("preprocess", tmp_path)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "needs torch_npu" in err
