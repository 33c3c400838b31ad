import csv
import io
import json
import math
import os
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from readback import tensorboard_curves, tensorboard_events, wandb_records, wandb_rows

from torchrl_obs import Recorder, Run
from torchrl_obs.run.export import source
from torchrl_obs.run.storage.parts import Part


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(source, "_CELLS_AT_ONCE", 0)
    monkeypatch.setattr(source, "_MIN_STEPS_AT_ONCE", 3)


@pytest.fixture
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


def as_lines(rows):
    """Comparable although they hold NaN, and in any order."""
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


@pytest.mark.parametrize("table", ["metrics", "samples", "events", "phases"])
def test_parquet_is_the_table_that_run_gives(cli, run_dir, out, table):
    report = cli("export", run_dir, out / "t.parquet", "--table", table, "--json").json()
    read, expected = pq.read_table(out / "t.parquet"), getattr(Run(run_dir), table)()
    assert read.schema == expected.schema
    assert as_lines(read.to_pylist()) == as_lines(expected.to_pylist())
    assert report["rows"] == len(expected)


def test_json_lines_are_strict_and_exact(cli, run_dir):
    lines = cli("export", run_dir, "--to", "jsonl").out.splitlines()
    rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert [row["reward_mean"] for row in rows] == [step / 7 for step in range(0, 40, 2)]
    assert (rows[3]["grad_norm"], rows[3]["eval_score"]) == ("NaN", None)
    assert rows[10]["eval_score"] == "-Infinity"
    assert cli("export", run_dir, "--json").json() == rows
    rollout = cli("export", run_dir, "--table", "samples", "--json").json()[1]
    assert (rollout["metadata"], rollout["reward_components"]) == ({"seed": 1}, {"format": "NaN"})


def test_csv_goes_to_stdout_with_every_digit(cli, tmp_path):
    values = [0.1 + 0.2, -1 / 3, 5e-324, -1.7976931348623157e308, 2.0**63, -math.inf, math.nan]
    with Recorder(tmp_path) as rec:
        for step, value in enumerate(values):
            rec.log_step(step, x=value)
    header, *lines = cli("export", tmp_path).out.splitlines()
    assert header == "step,x"
    assert [repr(float(line.split(",")[1])) for line in lines] == list(map(repr, values))


def test_csv_holds_no_formula_and_no_escape(cli, tmp_path):
    cells = {
        "=1+1": "'=1+1",
        "+1": "'+1",
        "-1+1": "'-1+1",
        "@SUM(A1)": "'@SUM(A1)",
        " \n=1": "' \n=1",
        "\t1": "'\t1",
        "\r=1": "\\r=1",
        "\x1b[2J\x9b": "\\x1b[2J\\x9b",
        'a",=1': 'a",=1',
        "-2.5": "-2.5",
    }
    with Recorder(tmp_path) as rec:
        rec.log_metrics({"=x": -1, "a,b": 2}, 0)
        rec.log_samples(0, [{"completion_text": text, "note": "\x9b"} for text in cells])
    assert list(csv.reader(io.StringIO(cli("export", tmp_path).out))) == [
        ["step", "'=x", "a,b"],
        ["0", "-1", "2"],
    ]
    rows = list(csv.DictReader(io.StringIO(cli("export", tmp_path, "--table", "samples").out)))
    assert [row["completion_text"] for row in rows] == list(cells.values())
    assert json.loads(rows[0]["metadata"]) == {"note": "\x9b"}


def test_an_empty_table_keeps_its_columns(cli, tmp_path, out):
    Recorder(tmp_path).close()
    assert cli("export", tmp_path).out == "step\n"
    assert cli("export", tmp_path, "--json").json() == []
    cli("export", tmp_path, out / "e.parquet", "--table", "events")
    assert pq.read_table(out / "e.parquet") == Run(tmp_path).events()


def test_a_replaced_attempt_is_exported_only_by_its_number(cli, tmp_path):
    for name in ("old", "new"):
        with Recorder(tmp_path) as rec:
            rec.log_metrics({name: 1}, 0)
    assert cli("export", tmp_path).out == "step,new\n0,1\n"
    assert cli("export", f"{tmp_path}@1").out == "step,old\n0,1\n"


def test_a_file_is_replaced_only_with_force(cli, run_dir, out):
    (path := out / "m.csv").write_text("mine")
    assert "--force" in cli("export", run_dir, "-o", path).refusal()
    assert path.read_text() == "mine"
    assert "Wrote 20 rows" in cli("export", run_dir, "-o", path, "--force").err
    assert path.read_text() == cli("export", run_dir).out


def test_a_named_pipe_is_written_to_and_stays_one(cli, run_dir, out):
    os.mkfifo(path := out / "pipe.csv")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert cli("export", run_dir, path).status == 0
        assert reader.read() == cli("export", run_dir).out
    assert path.is_fifo()


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
@pytest.mark.parametrize("mishap", ["interrupt", "deletion"])
def test_a_failed_export_leaves_the_old_file(cli, run_dir, out, monkeypatch, suffix, mishap):
    (path := out / f"old{suffix}").write_text("mine")
    read = Part.read

    def read_then_fail(*arguments):
        table = read(*arguments)
        if mishap == "interrupt":
            raise KeyboardInterrupt
        shutil.rmtree(run_dir, ignore_errors=True)
        return table

    monkeypatch.setattr(Part, "read", read_then_fail)
    result = cli("export", run_dir, path, "--table", "samples", "--force")
    if mishap == "interrupt":
        assert result == (130, "", "")
    else:
        assert "deleted" in result.refusal()
    assert [(p, p.read_text()) for p in out.iterdir()] == [(path, "mine")]


def test_tensorboard_has_each_value_at_its_step_and_time(cli, run_dir, out):
    assert cli("export", run_dir, out / "tb", "--to", "tensorboard").status == 0
    curves = tensorboard_curves(out / "tb")
    assert curves["reward_mean"] == [(step, np.float32(step / 7)) for step in range(0, 40, 2)]
    assert curves["eval_score"] == [(0, 0), (10, 10), (20, -math.inf), (30, 30)]
    times = [point.wall_time for point in tensorboard_events(out / "tb").Scalars("grad_norm")]
    assert times == Run(run_dir).metrics(["_wall_time"])["_wall_time"].to_pylist()


def test_a_second_tensorboard_export_replaces_the_first_and_nothing_else(cli, run_dir, out):
    (out / "notes").touch()
    command = ("export", run_dir, out, "--to", "tensorboard")
    assert cli(*command).status == 0
    assert "--force" in cli(*command).refusal()
    assert cli(*command, "--force").status == 0
    assert len(tensorboard_curves(out)["reward_mean"]) == 20
    assert (out / "notes").exists()


def test_wandb_gets_the_steps_times_config_and_project(cli, tmp_path, out):
    with Recorder(tmp_path / "r", trainer_config={"lr": 0.5}) as rec:
        for step in (700, 0, 30):
            rec.log_step(step, loss=step / 7, _step=-1)
    report = cli("export", tmp_path / "r", out, "--to", "wandb", "--project", "p", "--json").json()
    rows = wandb_rows(report["destination"])
    assert [(r["_step"], r["loss"], r["_step_value"]) for r in rows] == [
        (step, step / 7, -1) for step in (0, 30, 700)
    ]
    times = Run(tmp_path / "r").metrics(["_wall_time"])["_wall_time"].to_pylist()
    assert [row["_timestamp"] for row in rows] == times
    copy = next(record.run for record in wandb_records(out) if record.HasField("run"))
    assert (copy.project, copy.display_name) == ("p", "r")
    assert {item.key: item.value_json for item in copy.config.update}["lr"] == "0.5"
    command = ("export", tmp_path / "r", out, "--to", "wandb", "--project", "a/b")
    assert "a/b" in cli(*command).refusal()


@pytest.mark.parametrize("extra", ["tensorboard", "wandb"])
def test_a_missing_extra_is_named(cli, tmp_path, out, monkeypatch, extra):
    Recorder(tmp_path).close()
    monkeypatch.setitem(sys.modules, extra, None)
    assert f"'{extra}' extra" in cli("export", tmp_path, out, "--to", extra).refusal()


def test_progress_is_shown_on_a_terminal_but_not_among_the_rows(terminal, tmp_path, out):
    with Recorder(tmp_path) as rec:
        rec.log_step(0, x=1)
    assert "Exporting" in terminal("export", tmp_path, out / "m.csv")
    assert terminal("export", tmp_path) == "step,x\n0,1\n"


def test_a_wandb_file_that_was_not_written_whole_is_an_error(cli, tmp_path, out, monkeypatch):
    import wandb

    def finish_on_a_full_disk(run, *arguments, **options):
        finish(run, *arguments, **options)
        for path in out.glob("wandb/offline-*/*.wandb"):
            path.write_bytes(b"")

    finish = wandb.Run._finish
    monkeypatch.setattr(wandb.Run, "_finish", finish_on_a_full_disk)
    with Recorder(tmp_path / "r") as rec:
        rec.log_step(1, loss=1)
    assert "wrote 0 of 1 steps" in cli("export", tmp_path / "r", out, "--to", "wandb").err
    assert (
        "plainer name" in cli("export", tmp_path / "r", out / "\udce9", "--to", "wandb").refusal()
    )
